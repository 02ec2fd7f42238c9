"""ndalloc_python.h, from C, C++, Cython and pybind11."""

import ctypes
import importlib
import os
import pickle
import re
import shutil
import subprocess
import sys
import sysconfig
import tracemalloc
from pathlib import Path

import ndalloc
import numpy as np
import pytest
from support import MIB, ROOT, TESTS, address, run_python

INCLUDE = Path(ndalloc.get_include())
INCLUDES = ["-I", INCLUDE, "-isystem", sysconfig.get_path("include")]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
DTYPES = [
    "?",
    "i1",
    "i2",
    "i4",
    "i8",
    "u1",
    "u2",
    "u4",
    "u8",
    "f2",
    "f4",
    "f8",
    "g",
    "c8",
    "c16",
    "G",
]
FLOAT64 = DTYPES.index("f8")


def build(name, directory, *arguments):
    """Compile a module, linking nothing to it."""
    command = ["cc", "-shared", "-fPIC", *arguments, *INCLUDES, "-o", directory / f"{name}.so"]
    subprocess.run(command, check=True)


def load(name, directory):
    sys.path.insert(0, str(directory))
    try:
        return importlib.import_module(name)
    finally:
        sys.path.pop(0)


def run_beside(module, source):
    return run_python(
        source, PYTHONPATH=os.pathsep.join([str(Path(module.__file__).parent), *sys.path])
    )


@pytest.fixture(scope="module")
def probe(tmp_path_factory):
    directory = tmp_path_factory.mktemp("probe")
    sources = sorted((TESTS / "extensions").glob("probe*.c"))
    build("probe", directory, "-std=c99", *STRICT, "-Wno-unused-parameter", *sources)
    module = load("probe", directory)
    module.ndalloc_import()
    return module


@pytest.fixture(autouse=True)
def nothing_leaks():
    before = ndalloc.stats().live_bytes
    yield
    assert ndalloc.stats().live_bytes <= before


def test_the_header_has_each_c_function_at_its_place_in_the_table():
    functions = re.findall(r"fn (ndalloc_\w+)", (ROOT / "ffi/abi/src/list.rs").read_text())
    entries = re.findall(r"#define ndalloc_\w+ .*", (INCLUDE / "ndalloc_python.h").read_text())
    assert entries == [
        f"#define {name} NDALLOC_ENTRY_({index}, {name})" for index, name in enumerate(functions)
    ]


def test_standard_containers_need_no_linking_either(tmp_path):
    source = tmp_path / "containers.cpp"
    source.write_text("""
        #include <ndalloc_python.h>
        #include <ndalloc.hpp>
        #include <vector>
        extern "C" int vector_is_ours() {
            if (ndalloc_import() < 0) return 0;
            std::vector<double, ndalloc::allocator<double>> numbers(100);
            return ndalloc_owns(numbers.data());
        }
    """)
    build("containers", tmp_path, "-std=c++11", *STRICT, source, "-lstdc++")
    assert ctypes.PyDLL(str(tmp_path / "containers.so")).vector_is_ours() == 1


def test_an_extension_uses_the_packages_heap(probe):
    before = ndalloc.stats().live_bytes
    block = probe.allocate(10 * MIB)
    assert ndalloc.stats().live_bytes >= before + 10 * MIB
    probe.free(block)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 0), (2, 3, 4), (300, 200)])
def test_an_unshared_buffer_becomes_an_array_that_owns_its_data(probe, shape, order):
    for code, dtype in enumerate(DTYPES):
        buffer = probe.zeros(code, shape, order == "F")
        data, array = probe.data(buffer), probe.to_ndarray(buffer)
        expected = np.zeros(shape, dtype, order)
        assert (type(array), address(array), array.base) == (np.ndarray, data, None)
        assert (array.dtype, array.flags.num) == (expected.dtype, expected.flags.num)
        assert np.array_equal(pickle.loads(pickle.dumps(array)), expected)
        assert array.strides == expected.strides or array.size == 0
        array[...] = 1
        array.resize(100_000, refcheck=False)
        assert np.count_nonzero(array) == expected.size


@pytest.mark.parametrize("shape", [(), (0,), (3,), (2, 0, 2), (2, 3, 4), (300, 200)])
def test_a_new_array_is_like_numpys(probe, shape):
    for code, dtype in enumerate(DTYPES):
        (array, data), expected = probe.empty(code, shape), np.ones(shape, dtype)
        assert (address(array), array.dtype) == (data, expected.dtype)
        assert array.flags.num == expected.flags.num
        array[...] = 1
        assert np.array_equal(array, expected)


@pytest.mark.parametrize(
    ("code", "shape", "error"),
    [
        (-1, (1,), ValueError),
        (len(DTYPES), (1,), TypeError),  # bfloat16, which NumPy lacks.
        (99, (1,), ValueError),
        (FLOAT64, (1,) * 65, ValueError),
        (FLOAT64, (2**64 - 1, 2**64 - 1), ValueError),
        (FLOAT64, (2**62,), ValueError),
        (FLOAT64, (2**50,), MemoryError),
    ],
)
def test_an_impossible_new_array_is_an_exception(probe, code, shape, error):
    with pytest.raises(error):
        probe.empty(code, shape)


def test_long_doubles_where_numpys_have_8_bytes(probe):
    """They have on Windows and on macOS for Arm. Here ndalloc is given float64 in their place."""
    run_beside(
        probe,
        f"""
        import ctypes, numpy as np, probe
        dtype = np.dtype
        np.dtype = lambda key: dtype("f8" if isinstance(key, str) and key == "longdouble" else key)
        probe.ndalloc_import()

        # The first call and an empty array take the general path, and the second call does not.
        for shape in (2, 3), (2, 3), (3, 0):
            array, data = probe.empty({DTYPES.index("g")}, shape)
            assert (array.itemsize, array.ctypes.data) == (8, data)
            assert array.flags.c_contiguous

        buffer = probe.zeros({DTYPES.index("g")}, (2, 3), False)
        for index in range(6):
            ctypes.c_double.from_address(probe.data(buffer) + 16 * index).value = index
        assert probe.to_ndarray(buffer).tolist() == [[0, 1, 2], [3, 4, 5]]
        """,
    )


def test_tracemalloc_sees_an_array_that_owns_a_buffers_data(probe):
    tracemalloc.start()
    try:
        array = probe.to_ndarray(probe.zeros(FLOAT64, (MIB,), False))
        assert tracemalloc.get_traced_memory()[0] >= array.nbytes
        del array
        assert tracemalloc.get_traced_memory()[0] < MIB
    finally:
        tracemalloc.stop()


def test_views_share_the_data_and_keep_it_alive(probe):
    buffer = probe.zeros(FLOAT64, (4,), False)
    backwards, wide, read_only = probe.views(buffer)
    whole = probe.to_ndarray(buffer)
    assert type(whole.base).__name__ == "BufferReference"
    whole[:] = [1, 2, 3, 4]
    backwards *= 10
    del whole
    others = [probe.to_ndarray(probe.zeros(FLOAT64, (4,), False)) for _ in range(100)]
    assert backwards.tolist() == [40, 20]
    assert wide.tolist() == [[1, 20, 3, 40]] * 3 == [read_only.tolist()] * 3
    assert not np.any(others)
    for array in wide, read_only:
        assert not array.flags.writeable
        with pytest.raises(ValueError, match="WRITEABLE"):
            array.flags.writeable = True


def test_two_arrays_can_share_one_buffer(probe):
    buffer = probe.zeros(FLOAT64, (3,), False)
    first, second = probe.to_ndarray(probe.retain(buffer)), probe.to_ndarray(buffer)
    second += 5
    del second
    assert first.tolist() == [5, 5, 5]


def test_foreign_data_is_freed_by_its_maker_after_the_last_view(probe):
    for make in lambda: probe.counted(4), probe.wrapped:
        allocations, frees = probe.counts()
        view = make()[1:]
        assert (view.tolist(), ndalloc.owns(view)) == ([0, 0, 0], False)
        assert probe.counts() == (allocations + 1, frees)
        del view
        assert probe.counts() == (allocations + 1, frees + 1)


def test_a_borrowed_scalar_is_copied(probe):
    arrays = [probe.borrowed(value) for value in (1.5, 2.5)]
    assert arrays == [1.5, 2.5]
    assert not arrays[0].flags.writeable


def test_a_buffer_that_numpy_cannot_hold_is_an_error(probe):
    cuda, pinned, bfloat16 = 2, 3, 16
    assert probe.on_device(pinned) == 0
    with pytest.raises(ValueError, match="device"):
        probe.on_device(cuda)
    with pytest.raises(TypeError, match="bfloat16"):
        probe.to_ndarray(probe.zeros(bfloat16, (1,), False))


def test_a_failed_call_becomes_its_exception(probe):
    with pytest.raises(MemoryError, match=str(1 << 53)):
        probe.to_ndarray(probe.zeros(FLOAT64, (1 << 50,), False))
    with pytest.raises(ValueError, match="99"):
        probe.to_ndarray(probe.zeros(99, (1,), False))


def test_more_axes_than_numpy_has_is_an_error(probe):
    buffer = probe.zeros(FLOAT64, (1,) * 64, False)
    if np.__version__.startswith("1."):
        with pytest.raises(ValueError, match="dimensions"):
            probe.to_ndarray(buffer)
    else:
        assert probe.to_ndarray(buffer).ndim == 64


def test_under_an_untested_numpy_the_data_is_still_not_copied(probe):
    run_beside(
        probe,
        f"""
        import sys, probe
        probe.ndalloc_import()
        buffer = probe.zeros({FLOAT64}, (3,), False)
        assert "numpy" not in sys.modules
        from support import pose_as_numpy
        pose_as_numpy("2.99.0")
        data, array = probe.data(buffer), probe.to_ndarray(buffer)
        assert (array.ctypes.data, array.flags.owndata) == (data, True)
        array, data = probe.empty({FLOAT64}, (3,))
        assert (array.ctypes.data, array.shape) == (data, (3,))
        """,
    )


def test_a_forgotten_import_is_named(probe):
    with pytest.raises(AssertionError, match=r"before calling ndalloc_import\(\)"):
        run_beside(probe, "import probe; probe.allocate(1)")


@pytest.mark.parametrize("version", [1, 9999])
def test_a_module_built_for_another_ndalloc_is_refused(tmp_path, version):
    for header in "ndalloc.h", "ndalloc_python.h":
        text = (INCLUDE / header).read_text()
        other = re.sub(r"(#define NDALLOC_ABI_VERSION) \d+", rf"\1 {version}", text)
        (tmp_path / header).write_text(other)
    build("probe", tmp_path, "-I", tmp_path, *(TESTS / "extensions").glob("probe*.c"))
    path = os.pathsep.join([str(tmp_path), *sys.path])
    with pytest.raises(AssertionError, match=rf"ImportError: .* version {version} .* again"):
        run_python("import probe; probe.ndalloc_import()", PYTHONPATH=path)


def example(language):
    (text,) = re.findall(
        f"```{language}\n(.*?)```", (ROOT / "docs/extensions.md").read_text(), re.S
    )
    return text


def check_squares(module):
    array = module.squares(4)
    assert (array.tolist(), array.base, ndalloc.owns(array)) == ([0, 1, 4, 9], None, True)
    with pytest.raises(MemoryError):
        module.squares(1 << 50)
    # With the GIL back on, the tests that follow would find no races.
    assert not (sysconfig.get_config_var("Py_GIL_DISABLED") and sys._is_gil_enabled())


def test_the_manuals_c_example(tmp_path):
    (tmp_path / "in_c.c").write_text(example("c"))
    limited = [] if sysconfig.get_config_var("Py_GIL_DISABLED") else ["-DPy_LIMITED_API=0x030a0000"]
    build("in_c", tmp_path, "-Wall", "-Werror", *limited, tmp_path / "in_c.c")
    check_squares(load("in_c", tmp_path))


def test_the_manuals_cython_example(tmp_path):
    (tmp_path / "in_cython.pyx").write_text(example("cython"))
    subprocess.run(
        [sys.executable, "-m", "cython", "-3", "in_cython.pyx"], cwd=tmp_path, check=True
    )
    build("in_cython", tmp_path, tmp_path / "in_cython.c")
    check_squares(load("in_cython", tmp_path))


def test_the_pybind11_example(tmp_path):
    shutil.copytree(ROOT / "ffi/python/examples/pybind11", tmp_path, dirs_exist_ok=True)
    command = [sys.executable, "setup.py", "--quiet", "build_ext", "--inplace"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"CPPFLAGS": "-O0 -g0"}, check=True)
    geometry = load("geometry", tmp_path)

    vector = geometry.direction(np.pi / 2, 0)
    assert vector == pytest.approx([0, 1, 0])
    assert vector.flags.owndata
    by_point, by_axis = geometry.circle(4)
    assert by_axis == pytest.approx(np.array([[1, 0, -1, 0], [0, 1, 0, -1]]))
    assert by_point.T.__array_interface__ == by_axis.__array_interface__
    with pytest.raises(MemoryError):
        geometry.circle(1 << 50)
