"""A FastAPI service in which a greedy request fails alone.

pip install fastapi gunicorn uvicorn-worker
NDALLOC_LIMIT=1GiB gunicorn --preload --workers 2 --worker-class uvicorn_worker.UvicornWorker \
    service:app
curl localhost:8000/rows/1000 localhost:8000/rows/100000000
"""

import os
from collections.abc import Awaitable, Callable

import ndalloc
import numpy as np
from fastapi import FastAPI, Request, Response

ndalloc.install()
app = FastAPI()

tables: dict[int, np.ndarray] = {}
ndalloc.on_pressure(lambda _: tables.clear())


@app.middleware("http")
async def guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    if ndalloc.pressure() > 0.95:
        return Response("try again later", 503)
    try:
        with ndalloc.budget("64MiB", request.url.path):
            return await call_next(request)
    except ndalloc.OverBudget as error:
        return Response(str(error), 413, media_type="text/plain")


# FastAPI runs a plain function on a thread, and the budget follows it there.
@app.get("/rows/{count}")
def rows(count: int) -> int:
    return len([{"id": number, "name": str(number)} for number in range(count)])


@app.get("/table/{size}")
async def table(size: int) -> float:
    if (cached := tables.get(size)) is None:
        cached = tables[size] = np.ones((size, size))
    return float(cached.sum())


@app.get("/memory")
def memory() -> dict[str, int | None]:
    return {"pid": os.getpid(), **ndalloc.stats().as_dict()}
