"""`ndalloc compare`."""

import json
import os
import random
import signal
import struct
import subprocess

import pytest
from commands import NDALLOC, PYTHON, WAIT_FOR_A_SIGNAL, outcome, output, write
from ndalloc._cli import recommendation, verdict
from support import HAS_GLIBC, MIB, not_on_windows, only_with_glibc

COMPARE = [NDALLOC, "compare"]


def runs(*values):
    return [dict.fromkeys(verdict.MEASURES, value) for value in values]


@pytest.mark.parametrize(
    ("without", "ours", "expected", "words"),
    [
        ((10, 11, 12, 13, 14), (4, 5, 6, 7, 8), "better", "2.00x faster"),
        ((4, 5, 6, 7, 8), (10, 11, 12, 13, 14), "worse", "2.00x slower"),
        ((10, 20, 30, 40, 50), (5, 15, 25, 35, 45), "noise", "noise"),
        ((1000,) * 7, (1001,) * 7, "noise", "noise"),
        ((0,) * 7, (0,) * 7, "noise", "noise"),
        ((10, 11, 12, 13), (1, 2, 3, 4), "unknown", "fewer than 5 runs"),
        (range(20, 31), (*range(5, 15), 900), "better", "2.50x faster"),
    ],
)
def test_verdicts(without, ours, expected, words):
    results = verdict.compare(runs(*without), runs(*ours))
    assert results["seconds"]["verdict"] == expected
    assert words in verdict.table(results).splitlines()[1]


def test_chance_seldom_passes_for_a_difference():
    draw = random.Random(1).lognormvariate
    sides = (runs(*(draw(0, 0.3) for _ in range(7))) for _ in range(2000))
    found = [verdict.compare(one, next(sides))["seconds"]["verdict"] for one in sides]
    assert found.count("noise") >= 980


def side(*seconds, peak=100 * MIB, kernel=0.3):
    figures = {"total_peak_bytes": peak, "peak_bytes": peak, "page_faults": 1}
    return [{"seconds": each, "kernel_share": kernel, **figures} for each in seconds]


STEADY, FAST, FASTER = (10, 10.1, 10.2), (8, 8.1, 8.2), (5, 5.1, 5.2)


@pytest.mark.parametrize(
    ("sides", "rest", "expected", "words"),
    [
        ((side(*STEADY), side(*FAST), side(*FAST)), 100, "with", "1.25x as fast"),
        ((side(*STEADY), side(*FAST), side(*FASTER)), 100, "malloc", "1.98x as fast"),
        ((side(*STEADY), side(*STEADY), side(*FAST, peak=200 * MIB)), 100, "malloc", "2.00x as l"),
        ((side(*STEADY, kernel=0.03), side(*STEADY)), 100, "without", "at most 3% of this job, so"),
        ((side(*STEADY), side(*STEADY)), 100, "without", "reach()"),
        ((side(*STEADY), side(*STEADY)), 20, "with", "80.0 MiB less at rest"),
        ((side(*FAST), side(*STEADY)), 20, "without", "at most 30%"),
        ((side(*STEADY), side(*STEADY, peak=50 * MIB)), 100, "with", "50.0 MiB less at its peak"),
        ((side(10, 20, 30, 40, 50), side(5, 15, 25, 35, 45)), 100, None, "more --runs"),
        ((side(10, 20), side(5, 15)), 100, None, "--runs 5"),
    ],
)
def test_recommendations(sides, rest, expected, words):
    sides = dict(zip(verdict.SIDES, sides, strict=False))
    resting = {name: (100 if name == "without" else rest) * MIB for name in sides}
    found = recommendation.recommend(sides, resting, clear=recommendation.is_clear(sides))
    assert found.side == expected and words in found.reason


def test_chance_seldom_ends_it_early_with_a_gain():
    draw, gains = random.Random(2).lognormvariate, 0
    for _ in range(2000):
        sides = {name: side(*(draw(0, 0.1) for _ in range(3))) for name in ("without", "with")}
        if recommendation.is_clear(sides):
            gains += recommendation.recommend(sides, dict.fromkeys(sides), clear=True)[0] == "with"
    assert gains <= 20


def test_it_stops_once_the_answer_is_clear(tmp_path):
    """With a stand-in for the measurement, as real times are never sure to be clear."""
    source = """
        import sys
        from ndalloc._cli import main, trial, verdict

        def measure(command, variables):
            seconds = 1 if "NDALLOC_INSTALL" in variables else 2
            return {**dict.fromkeys(verdict.MEASURES, 1), "seconds": seconds, "kernel_share": 0.5}

        trial.measure, trial.memory_at_rest = measure, lambda *_: None
        sys.exit(main())
    """
    command = *PYTHON, write(tmp_path / "stand_in.py", source), "compare"
    *_, count, _, advice = output(*command, "python", "x.py").splitlines()
    assert "of 3 each" in count and advice == "Use `ndalloc run`: it is 2.00x as fast."
    assert "of 6 each" in output(*command, "--runs", "6", "x.py")
    assert json.loads(output(*command, "--json", "x.py"))["runs"] == 5


@only_with_glibc
def test_it_sums_a_pool_s_processes_and_reads_memory_at_rest(tmp_path):
    source = """
        import os, time
        for _ in range(3):
            if not os.fork():
                data = b"x" * (80 << 20)
                time.sleep(1)
                os._exit(0)
        for _ in range(3):
            os.wait()
        import numpy
        arrays = [numpy.ones(1 << 20) for _ in range(12)]
        del arrays[6:]
    """
    script = write(tmp_path / "script.py", source)
    report = json.loads(output(*COMPARE, "--runs", "1", "--malloc", "--json", "python", script))
    for name in "without", "with":
        assert report["peak_bytes"][name]["median"] < 160 * MIB
        assert 240 * MIB < report["total_peak_bytes"][name]["median"] < 300 * MIB
    assert 48 * MIB < report["rest_bytes"]["with"] < report["peak_bytes"]["with"]["min"] - 40 * MIB


@pytest.mark.skipif(HAS_GLIBC, reason="the test above has more")
def test_it_measures_a_program_and_its_child_without_malloc(tmp_path):
    source = """
        import subprocess, sys
        data = b"x" * (150 << 20)
        child = "import time; data = b'x' * (100 << 20); time.sleep(3)"
        subprocess.run([sys.executable, "-c", child], check=True)
        del data
    """
    report = json.loads(output(*COMPARE, "--runs", "1", "--json", write(tmp_path / "a.py", source)))
    for name in "without", "with":
        assert 150 * MIB < report["peak_bytes"][name]["median"] < 240 * MIB
        assert 250 * MIB < report["total_peak_bytes"][name]["median"] < 400 * MIB
        assert MIB < report["rest_bytes"][name] < 100 * MIB
    assert report["malloc"] is report["malloc_failure"] is None


@only_with_glibc
def test_a_program_that_fails_only_under_malloc_is_still_compared():
    source = "import os; assert 'ndalloc' not in os.environ.get('LD_PRELOAD', ''), 'not here'"
    table = output(*COMPARE, "--runs", "1", "-c", source)
    assert "With --malloc, the program ended with status 1: AssertionError: not here" in table
    assert "--malloc" not in table.splitlines()[0]


@only_with_glibc
def test_it_sees_the_page_faults_that_ndalloc_saves(tmp_path):
    source = """
        import numpy as np
        for _ in range(30):
            temporaries = [np.ones(50_000) for _ in range(20)]
            del temporaries
        print("this is not part of the report")
    """
    script = write(tmp_path / "script.py", source)
    report = json.loads(output(*COMPARE, "--runs", "5", "--json", script))
    assert (report["command"][-1], report["runs"]) == (str(script), 5)
    faults = report["page_faults"]
    assert faults["verdict"] == "better" and faults["ratio"] < 0.5
    assert len(faults["with"]["values"]) == len(faults["without"]["values"]) == 5
    assert report["malloc"]["page_faults"]["ratio"] < 0.5 and report["recommendation"]["reason"]
    assert 20e6 < report["peak_bytes"]["with"]["median"] < 200e6


@only_with_glibc
def test_the_sides_take_turns_and_only_one_has_ndalloc(tmp_path):
    source = """
        import os
        preloaded = "libndalloc_malloc" in open("/proc/self/maps").read()
        print(os.environ.get("NDALLOC_INSTALL"), preloaded, file=open("log", "a"), flush=True)
    """
    script = write(tmp_path / "script.py", source)
    # The command itself runs on ndalloc, as in a container that sets the variables.
    words = ["run", "--malloc", "-m", "ndalloc", "compare", "--runs", "2", "--malloc", script]
    table = output(NDALLOC, *words, cwd=tmp_path)
    assert [line[:11].strip() for line in table.splitlines()[1:4]] == [
        "time",
        "peak memory",
        "page faults",
    ]
    off, on = "None False", "1 True"
    assert (tmp_path / "log").read_text().splitlines() == [off, on, on, off, off, on]


def test_a_failing_program_stops_it_with_the_program_s_message():
    source = "import numpy; numpy.ones(10**7)"
    status, printed, errors = outcome(*COMPARE, "--limit", "1MB", "-c", source)
    assert (status, printed) == (1, "")
    assert "with ndalloc" in errors and "status 1" in errors and "ndalloc's limit" in errors


@not_on_windows
def test_a_reader_that_leaves_early_causes_no_traceback():
    command = [*COMPARE, "--runs", "1", "-c", "pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as compare:
        compare.stdout.close()
        assert compare.stderr.read() == b""


@not_on_windows
def test_a_terminal_gets_a_progress_bar():
    import fcntl
    import termios

    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [*COMPARE, "--runs", "1", "-c", "pass"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"0/6" in os.read(ours, 65536)
    os.close(ours), os.close(theirs)


@not_on_windows
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_program_too(tmp_path, number):
    os.mkfifo(pipe := tmp_path / "pipe")
    source = f"pipe = open({str(pipe)!r}, 'w')\n{WAIT_FOR_A_SIGNAL}"
    with subprocess.Popen(
        [*COMPARE, "-c", source],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as command:
        with pipe.open() as held_by_the_program:
            command.send_signal(number)
            assert held_by_the_program.read() == ""
        assert command.stderr.read() == b""
    assert command.returncode in (-number, 128 + number)
