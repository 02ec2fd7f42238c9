"""Memory at rest with libraries that `install()` does not serve, and what a budget sees of them.

    pip install onnxruntime onnx jax duckdb pillow opencv-python-headless
    python unserved.py

A request's size is 1 to 100, and the largest takes a few hundred MiB.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

Request = Callable[[int], object]


def onnx(arena: bool = True) -> Request:
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["a"]),
        helper.make_node("Relu", ["a"], ["b"]),
        helper.make_node("Softmax", ["b"], ["c"]),
        helper.make_node("Add", ["b", "c"], ["d"]),
        helper.make_node("ReduceMax", ["d"], ["y"], axes=[1]),
    ]
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, [None, 16])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, None)
    weights = numpy_helper.from_array(np.ones((16, 512), "f4"), "w")
    graph = helper.make_graph(nodes, "model", [x], [y], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena, options.intra_op_num_threads = arena, 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda size: session.run(None, {"x": np.ones((size * 500, 16), "f4")})


def jax() -> Request:
    import jax.numpy as jnp

    return lambda size: float((jnp.ones((size * 500, 512)) * 2 + 1).sum())


def pillow() -> Request:
    from PIL import Image

    thumbnails = []

    def request(size: int) -> None:
        images = [Image.new("RGB", (1000, 1000), (1, 2, 3)) for _ in range(size)]
        thumbnails.extend(images[place].resize((100, 100)) for place in (0, -1))

    return request


def opencv() -> Request:
    import cv2

    return lambda size: cv2.GaussianBlur(np.ones((size * 100, 2000, 3), "u1"), (5, 5), 0)


def duckdb() -> Request:
    import duckdb

    database = duckdb.connect(config={"threads": 2})
    query = "select count(*) from (select range k, count(*) from range(?) group by k)"
    return lambda size: database.execute(query, [size * 40_000]).fetchall()


LIBRARIES = {
    **{make.__name__: make for make in (onnx, jax, pillow, opencv, duckdb)},
    "onnx, arena off": lambda: onnx(arena=False),
}


def measure(request: Request) -> None:
    for size in 1, 10, 30, 100, 5, 60, 2:
        request(size)
    time.sleep(3)
    print(int(Path("/proc/self/statm").read_text().split()[1]) >> 8, "MiB at rest", end="")
    if ndalloc := sys.modules.get("ndalloc"):
        with ndalloc.budget() as budget:
            request(100)
        print(f", and a budget counts {budget.peak_bytes >> 20}", end="")
    print()


if __name__ == "__main__" and sys.argv[1:]:
    measure(LIBRARIES[sys.argv[1]]())
elif __name__ == "__main__":
    for name in LIBRARIES:
        for way in "", "-m ndalloc run", "-m ndalloc run --malloc":
            print(f"{name:16} python {way:24}", end=" ", flush=True)
            subprocess.run([sys.executable, *way.split(), __file__, name], check=True)
