"""The FastAPI example, under forked workers that listen on loopback alone."""

import http.client
import json
import os
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import MIB, ROOT


@pytest.fixture
def get():
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def get(path):
            connection = http.client.HTTPConnection(*listener.getsockname(), timeout=120)
            connection.request("GET", path)
            with connection.getresponse() as response:
                return response.status, response.read().decode()

        options = ["--preload", "--workers", "2", "--worker-class", "uvicorn_worker.UvicornWorker"]
        with subprocess.Popen(
            [sys.executable, "-m", "gunicorn", *options, "service:app"],
            env=os.environ
            | {"GUNICORN_CMD_ARGS": f"--no-control-socket --bind fd://{listener.fileno()}"},
            cwd=ROOT / "ffi/python/examples",
            pass_fds=[listener.fileno()],
        ) as server:
            try:
                yield get
            finally:
                server.terminate()


def test_a_greedy_request_fails_alone_and_its_memory_returns(get):
    def resident():
        with ThreadPoolExecutor(8) as pool:
            answers = [json.loads(text) for _, text in pool.map(get, ["/memory"] * 16)]
        return max(answer["resident_bytes"] for answer in answers)

    before = resident()
    modest, greedy = ["/rows/5000", "/table/100"], ["/rows/100000000", "/table/100000"]
    paths = (modest * 10 + greedy) * 3
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(get, paths))
    for path, (status, text) in zip(paths, answers, strict=True):
        if path in greedy:
            assert status == 413 and f'budget "{path}" of 64.0 MiB' in text
        else:
            assert (status, text) in [(200, "5000"), (200, "10000.0")]
    for _ in range(50):
        if resident() < before + 25 * MIB:
            return
        time.sleep(0.2)
    pytest.fail(f"{(resident() - before) // MIB} MiB did not return")
