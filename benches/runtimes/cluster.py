"""A job on a Dask worker that is short of memory. Prints what it spilled and kept, as JSON."""

import argparse
import json
import logging
import time
from typing import Any

import numpy as np
from distributed import Client, LocalCluster, Worker, wait

MIB = 2**20
TASKS = 80


def process(seed: int) -> Any:
    """Make a 2 MiB result from 16 MiB of pieces, by way of temporaries."""
    pieces = [np.full(2**15 * (1 + (seed + part) % 7), seed / TASKS) for part in range(16)]
    pieces = [(piece * piece + piece) * (1 - piece) for piece in pieces]
    return np.concatenate([piece[: 2**14] for piece in pieces])


def unmanaged(dask_worker: Worker) -> int:
    resident = dask_worker.monitor.proc.memory_info().rss
    return int(resident - dask_worker.data.fast.total_weight)


def spilled(dask_worker: Worker) -> int:
    return int(dask_worker.data.cumulative_metrics["disk-write", "bytes"])


def job(client: Client) -> dict[str, object]:
    def ask(question: Any) -> int:
        return int(sum(client.run(question).values()))

    client.submit(np.sum, [0]).result()
    before, start = ask(unmanaged), time.perf_counter()
    results = client.map(process, range(TASKS))
    wait(results)
    elapsed, written = time.perf_counter() - start, ask(spilled)
    total = sum(client.gather(client.map(np.sum, results)))
    del results
    time.sleep(3)
    kept = ask(unmanaged) - before
    return {"time": elapsed, "spilled": written, "kept": kept, "result": f"{total:.8g}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plugin", action="store_true", help="preload ndalloc.dask")
    options = parser.parse_args()
    with (
        LocalCluster(
            n_workers=1,
            threads_per_worker=1,
            memory_limit="300MiB",
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
            preload=["ndalloc.dask"] if options.plugin else [],
        ) as cluster,
        Client(cluster) as client,
    ):
        print(json.dumps(job(client)))


if __name__ == "__main__":
    main()
