"""A profile as a table, in a notebook, as a page in a real browser, and as pprof."""

import linecache
import os
import re
import shutil
import stat
import sys
from functools import partial

import ndalloc
import numpy as np
import pytest
from commands import PYTHON, outcome, output, write
from profiles import about, printed_memory, report, with_objects
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait
from support import MIB, not_on_windows, only_with_glibc

MARKUP = (
    "<img src=x onerror=\"document.title='ran'\"></td></table><script>document.title='ran'</script>"
)
FILE = "<b>&amp;{{ 7 * 7 }}\"'><i>\x1b[2J\udcff.py"
FUNCTION = "</script><!--<u onmouseover=alert(1)>"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    if sys.platform == "win32":
        pytest.skip("no file can have this name")
    script = tmp_path_factory.mktemp("profiled") / FILE
    source = f"""\
        for _ in range(40): one + one  # {MARKUP}
        kept = np.ones(8 * {MIB}, "u1")
        for _ in range(30_000): np.empty(2)  # \x1b[31m
        """
    code = compile(write(script, source).read_text(), str(script), "exec")
    code, names = code.replace(co_name=FUNCTION), {"np": np, "one": np.ones(MIB, "u1")}
    with ndalloc.profile() as p:
        exec(code, names)
        _last = np.ones(20 * MIB, "u1")
        del _last
    # What is shown must be the source that ran.
    del names
    script.unlink()
    linecache.clearcache()
    return p


def test_the_table_has_figures_source_and_advice_and_no_control_characters(recorded):
    text = str(recorded)
    _, summary, _, header, _, first, *_ = text.splitlines()
    assert re.fullmatch(
        r"Lines held .* at the peak, and .* at the end. They made 30,0\d\d arrays of 68.5 MiB.",
        summary,
    )
    titles = ["line", "at peak", "at end", "arrays", "allocated", "temporary", "tiny", "source"]
    assert re.split(r"\s\s+", header) == titles
    assert re.search(r"py:\d+ +20.\d MiB .*_last = ", first)
    assert re.search(r"\\x1b\[2J\\udcff.py:1 .* \d+ +40.0 MiB +40.0 MiB .* for _ in range", text)
    assert ".py:1: its operators make 40 temporaries: " in text
    assert ".py:3: 30,000 tiny arrays" in text
    assert text.replace("\n", "").isprintable()
    assert (
        str(recorded.top(1, "held_bytes"))
        .splitlines()[2]
        .endswith('kept = np.ones(8 * 1048576, "u1")')
    )


def test_a_line_that_leads_in_another_column_is_printed_whatever_its_bytes():
    source = "np.empty(10_000)\n" * 30 + "np.empty(2)"
    with ndalloc.profile() as p:
        exec(compile(source, "many.py", "exec"), _names := {"np": np})
    assert re.search(r"\(1\d of 3\d lines\)", str(p)) and "many.py:31" in str(p)


def test_a_profile_of_nothing_says_so(tmp_path):
    with ndalloc.profile() as p:
        pass
    p.save(tmp_path / "empty.HTML")
    assert str(p) == "No line held memory or made a NumPy array."
    assert str(p) in (tmp_path / "empty.HTML").read_text()


def test_an_unknown_kind_of_file_is_refused_and_left_as_it_was(recorded, tmp_path):
    path = write(tmp_path / "script.py", "precious")
    with pytest.raises(ValueError, match=r"must end in \.html .* \.pb\.gz"):
        recorded.save(path)
    assert path.read_text() == "precious"


def test_a_notebook_gets_html_that_names_the_cell(tmp_path):
    session = """if True:
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        shell.run_cell("import numpy as np, ndalloc", store_history=True)
        shell.run_cell("with ndalloc.profile() as p:\\n  a = np.ones(1000) < 2", store_history=True)
        p = shell.user_ns["p"]
        for shown in p, p.top(3):
            html = shell.display_formatter.format(shown)[0]["text/html"]
            print("In[2]:2" in html, "a = np.ones(1000) &#60; 2" in html, "<svg" in html)
        print(shell.display_formatter.format(p.top(3))[0]["text/plain"] == str(p.top(3)))
        del type(shell.compile).format_code_name  # as in IPython 7
        shell.run_cell("with ndalloc.profile() as p:\\n  np.ones(1000)", store_history=True)
        p = shell.user_ns["p"]
        print("<ipython-input-3-" in str(p))
    """
    printed = output(*PYTHON, "-c", session, IPYTHONDIR=str(tmp_path))
    assert printed.splitlines() == ["True True True", "True True False", "True", "True"]


def test_the_cell_magic_runs_the_cell_and_shows_its_lines(tmp_path):
    session = r"""if True:
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        run = lambda cell: shell.run_cell(cell, store_history=True)
        run("%load_ext ndalloc\nimport numpy as np")
        cell = '%%ndalloc_profile -o "a b.html"\n\na = np.ones(1 << 22)\nlen(a)'
        assert run(cell).result == shell.user_ns["a"].size
        assert isinstance(run("%%ndalloc_profile\nb = a + a\n1 / 0").error_in_exec, ArithmeticError)
        cell = "%%ndalloc_profile\nimport asyncio\nd = await asyncio.sleep(0, a + 1)\nd.size"
        assert run(cell).result == shell.user_ns["d"].size
        assert not run("%%ndalloc_profile -o out.txt\nc = 1").success and "c" not in shell.user_ns
    """
    status, printed, errors = outcome(*PYTHON, "-c", session, cwd=tmp_path, IPYTHONDIR=".")
    assert status == 0 and "must end in .html" in errors, errors
    memory = printed_memory(printed)
    assert (memory["a = np.ones(1 << 22)"], memory["b = a + a"]) == about(32, 32)
    assert memory["d = await asyncio.sleep(0, a + 1)"] == about(32)
    assert "In[2]:3" in printed and "In[2]:3" in (tmp_path / "a b.html").read_text("utf-8")


@not_on_windows
@pytest.mark.skipif(sys.platform == "win32", reason="links and modes are POSIX's")
def test_saving_keeps_a_link_and_the_mode_of_a_file_and_leaves_no_draft(recorded, tmp_path):
    target, link = write(tmp_path / "private.html", "old"), tmp_path / "link.html"
    target.chmod(0o600)
    link.symlink_to(target)
    recorded.save(link)
    assert link.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o600
    assert target.read_text().startswith("<!doctype") and len(os.listdir(tmp_path)) == 2
    with pytest.raises(FileNotFoundError, match="missing"):
        recorded.save(tmp_path / "missing" / "out.html")


@pytest.fixture(scope="module")
def browser():
    if sys.platform != "linux":
        pytest.skip("the page is the same on every system")
    chromium, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert chromium and driver, "this needs chromium and chromedriver on PATH"
    options = webdriver.ChromeOptions()
    options.binary_location = chromium
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync window-size=1200,900"
    for flag in flags.split() + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as opened:
        yield opened


@pytest.fixture
def page(browser, recorded, tmp_path):
    recorded.save(tmp_path / "page.html")
    browser.get((tmp_path / "page.html").as_uri())
    return lambda selector: browser.find_elements(By.CSS_SELECTOR, selector)


def test_the_page_draws_an_area_for_each_large_line_and_needs_nothing_else(page, browser):
    names = [each.text for each in page("figure figcaption span")]
    assert any(re.search(r"py:\d+ _last = np.ones", name) for name in names)
    (peak,) = (each for each in page("figure svg text") if "peak" in each.text)
    assert float(peak.text.split()[1]) == pytest.approx(28, rel=0.25)
    assert (names[:2], names[-1]) == (["cached", "other lines"], "on no line")
    areas = page("figure svg polygon")
    assert [area.value_of_css_property("fill") for area in areas] == [
        key.value_of_css_property("background-color").replace("rgba", "rgb").replace(", 1)", ")")
        for key in page("figure figcaption i")
    ]
    # The areas lie over each other, so each rises above the next by what its line held.
    tops = [area.rect["height"] for area in areas]
    rises = {name: top - below for name, top, below in zip(names, tops, tops[1:], strict=False)}
    # Line 1 lies below line 2, but its temporaries are gone by then. So measure from the lowest.
    (kept,) = (top - tops[-1] for name, top in zip(names, tops, strict=True) if "dcff.py:2" in name)
    last = max(rise for name, rise in rises.items() if "test_profile_output" in name)
    assert last / kept == pytest.approx(20 / 8, rel=0.25) and areas[0].rect["width"] > 800
    assert not page("[src], [href]")
    assert browser.get_log("browser") == []


def frames(page, text):
    """The flame graph's frames whose label has this text."""
    return [each for each in page("#flame g.frame") if text in each.get_attribute("textContent")]


def width(frame):
    return frame.find_element(By.TAG_NAME, "rect").rect["width"]


def test_the_flame_graph_has_callers_above_their_lines_and_zooms(page, browser):
    (kept,), (last,), (caller,) = (frames(page, each) for each in ("kept =", "_last =", "exec("))
    assert width(last) / width(kept) == pytest.approx(20 / 8, rel=0.25)
    assert caller.rect["y"] == last.rect["y"] < kept.rect["y"]
    whole, left = width(root := frames(page, "all lines")[0]), root.rect["x"]
    assert all(each.rect["x"] + width(each) <= left + whole + 1 for each in frames(page, ""))
    kept.click()
    WebDriverWait(browser, 30).until(lambda _: width(frames(page, "kept =")[0]) > 0.99 * whole)
    assert FUNCTION in page("#flame output")[0].text and not page("u, b, img")
    assert browser.get_log("browser") == []


@with_objects
def test_the_page_has_a_flame_graph_for_each_process(browser, tmp_path):
    child = write(tmp_path / "<b>child.py", 'theirs = b"x" * (30 << 20)')
    parent = (
        f"import os, sys; own = b'x' * (20 << 20); os.spawnl(0, *[sys.executable] * 2, '{child}')"
    )
    report("-o", tmp_path / "page.html", write(tmp_path / "job.py", parent))
    browser.get((tmp_path / "page.html").as_uri())
    page = partial(browser.find_elements, By.CSS_SELECTOR)
    assert frames(page, "own =") and frames(page, "theirs =")
    page("#flame option")[-1].click()
    assert page("#flame option")[-1].text.endswith("<b>child.py") and not page("b")
    assert frames(page, "theirs =") and not frames(page, "own =")
    assert len(page("table.processes tbody tr")) == 2


def test_the_page_keeps_file_names_and_source_as_text(page, browser):
    (row,) = (each for each in page("td.line") if MARKUP in each.text)
    place = row.find_element(By.CLASS_NAME, "place")
    assert place.text.endswith("<b>&amp;{{ 7 * 7 }}\"'><i>\\x1b[2J\\udcff.py:1 in " + FUNCTION)
    assert place.get_attribute("title").endswith("\"'><i>\\x1b[2J\\udcff.py")
    assert browser.title.startswith("Memory of") and not page("img, b, u, td i, td script")


def test_the_page_sorts_by_the_column_that_is_clicked(page):
    buttons = {button.text: button for button in page("th button")}
    for column, first in ("at end", "kept = "), ("tiny", "for _ in range(30_000)"):
        buttons[column].click()
        assert page(".lines code")[0].text.startswith(first)
    assert "batch the calls" in page(".advice")[0].text


@only_with_glibc
@pytest.mark.parametrize(
    ("column", "amount", "number"),
    [("alloc_space", 40 * MIB, 1), ("inuse_space", 8 * MIB, 2), ("tiny_objects", 30_000, 3)],
)
def test_pprof_reads_the_lines(recorded, tmp_path, column, amount, number):
    recorded.save(tmp_path / "out.pb.gz")
    flags = "-top", "-lines", "-symbolize=none", "-unit=B", f"-sample_index={column}"
    rows = output("go", "tool", "pprof", *flags, tmp_path / "out.pb.gz").partition("cum%\n")[2]
    first = rows.splitlines()[0]
    assert int(first.split()[0].rstrip("B")) == pytest.approx(amount, rel=1e-3)
    assert "[/script]" in first and first.endswith(f".py:{number}")


@only_with_glibc
def test_pprof_reads_the_stacks_of_the_peak(recorded, tmp_path):
    recorded.save(tmp_path / "out.pb.gz")
    flags = "-traces", "-lines", "-symbolize=none", "-unit=MB", "-sample_index=process_space"
    traces = output("go", "tool", "pprof", *flags, tmp_path / "out.pb.gz")
    stacks = re.findall(r"([\d.]+)MB +\[/script\].*py:2\n +recorded ", traces)
    assert sum(map(float, stacks)) == pytest.approx(8, abs=2.5)
