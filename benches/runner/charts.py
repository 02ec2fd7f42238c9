"""Draw sizes.svg, speed.svg and memory.svg from the files that `benches/run --json` wrote."""

import json
from pathlib import Path

from matplotlib import pyplot as plt
from matplotlib.figure import Figure
from small.calls import EXPRESSION

from .comparison import MIB, Results
from .shell import BenchError
from .table import mean_row, medians

# Each panel of the speed chart: its comparison, its group of workloads, and its title.
PANELS = [
    ("Rust", "synthetic", "Rust, synthetic"),
    ("Rust", "real", "Rust, real crates"),
    ("NumPy", "expressions", "NumPy, expressions and fills"),
    ("NumPy", "real", "NumPy, real libraries"),
    ("Preloaded", "programs", "C and C++ programs"),
]
OVER_TIME = "Over time"
OURS = "#0b5fd3"
PEERS = ["#666666", "#e69f00", "#cc79a7", "#009e73", "#d55e00"]
BY_SIZE = "By size"
SIZE_LINES = [
    ("ndalloc", "ndalloc", OURS),
    ("mimalloc", "mimalloc", PEERS[1]),
    ("system", "stock", PEERS[0]),
]
STYLE = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    # With no date either, the same figures give the same file.
    "svg.hashsalt": "ndalloc",
}


def speed(results: dict[str, Results], groups: dict[str, dict[str, str]]) -> Figure | None:
    panels = []
    for comparison, group, title in PANELS:
        times = medians(results.get(comparison, {}), "time")
        cases = [case for case in times if groups[comparison][case] == group]
        rows = [times[case] for case in cases if "system" in times[case]]
        if rows:
            panels.append((f"{title} ({len(rows)} workloads)", mean_row(rows)))
    if not panels:
        return None
    lines = (len(panels) + 1) // 2
    figure = plt.figure(figsize=(8.5, 0.4 + 1.9 * lines))
    figure.suptitle("Speed as a multiple of the system allocator's, geometric mean")
    for number, (title, means) in enumerate(panels, 1):
        names = sorted(means, key=means.__getitem__, reverse=True)
        axes = figure.add_subplot(lines, 2, number, title=title, xticks=[])
        colours = [OURS if name.startswith("ndalloc") else "#b8bec6" for name in names]
        bars = axes.barh(names, [means["system"] / means[name] for name in names], color=colours)
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.margins(x=0.12)
        axes.spines["bottom"].set_visible(False)
    return figure


def sizes(results: dict[str, Results]) -> Figure | None:
    rows = medians(results.get(BY_SIZE, {}), "time")
    if not rows or not all("system" in row for row in rows.values()):
        return None
    figure, axes = plt.subplots(figsize=(8.5, 2.6))
    figure.suptitle(f"Speed of {EXPRESSION}, as a multiple of stock NumPy's")
    items = [int(case.removeprefix("size-")) for case in rows]
    for name, label, colour in SIZE_LINES:
        if all(name in row for row in rows.values()):
            speeds = [row["system"] / row[name] for row in rows.values()]
            axes.plot(items, speeds, "o-", label=label, color=colour)
    axes.set(xscale="log", xlabel="items in each array", ylim=(0, None))
    axes.set_xticks(items, [f"{count:,}" for count in items])
    axes.minorticks_off()
    figure.legend(loc="outside right center", frameon=False)
    return figure


def memory(results: dict[str, Results]) -> Figure | None:
    if OVER_TIME not in results:
        return None
    figure, axes = plt.subplots(figsize=(8.5, 3.4))
    figure.suptitle("Three bursts of work, on 400, 150 and 300 MiB, each followed by a rest")
    axes.set_prop_cycle(color=PEERS)
    for name, (sample, *_) in results[OVER_TIME]["bursts"].items():
        seconds, _resident, held = zip(*sample["series"], strict=True)
        (line,) = axes.plot(seconds, [size / MIB for size in held], label=name, linewidth=1.2)
        if name == "ndalloc":
            line.set(color=OURS, linewidth=2.5)
    for start, end in sample["busy"]:
        axes.axvspan(start, end, color="#eef0f3", zorder=0)
    axes.set(xlabel="seconds (shaded: working)", ylabel="MiB that the kernel holds")
    axes.set(xmargin=0, ylim=(0, None))
    figure.legend(loc="outside right center", frameon=False)
    return figure


def draw(files: list[Path], folder: Path, extension: str) -> None:
    results: dict[str, Results] = {}
    # By comparison, since two suites may have workloads of the same name.
    groups: dict[str, dict[str, str]] = {}
    for path in files:
        try:
            saved = json.loads(path.read_text())
            results |= saved["results"]
            groups |= dict.fromkeys(saved["results"], saved["groups"])
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise BenchError(f"cannot read results from {path}: {error}") from None

    plt.style.use(STYLE)
    charts = {"sizes": sizes(results), "speed": speed(results, groups), "memory": memory(results)}
    if not any(charts.values()):
        raise BenchError(
            "these files hold neither times beside the system allocator's nor 'bursts'"
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in charts.items():
        if figure:
            path = folder / f"{name}.{extension}"
            figure.savefig(path, metadata={"Date": None})
            print(path)
