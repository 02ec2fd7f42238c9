"""`ndalloc compare`."""

import fcntl
import json
import os
import random
import signal
import struct
import subprocess
import termios

import pytest
from commands import NDALLOC, outcome, output, write
from ndalloc._cli import verdict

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
    assert 20e6 < report["peak_bytes"]["with"]["median"] < 200e6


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
    assert "with ndalloc" in errors and "status 1" in errors and "Unable to allocate" in errors


def test_a_reader_that_leaves_early_causes_no_traceback():
    command = [*COMPARE, "--runs", "1", "-c", "pass"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as compare:
        compare.stdout.close()
        assert compare.stderr.read() == b""


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = os.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [*COMPARE, "--runs", "1", "-c", "pass"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True)
    assert b"0/4" in os.read(ours, 65536)
    os.close(ours), os.close(theirs)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_program_too(tmp_path, number):
    os.mkfifo(pipe := tmp_path / "pipe")
    source = f"import time; pipe = open({str(pipe)!r}, 'w'); time.sleep(600)"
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
