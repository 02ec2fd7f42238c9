"""empty() and zeros() against NumPy's."""

import contextvars
import copy
import ctypes
import inspect
import pickle
import random
import re
import sys
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import ndalloc
import numpy as np
import pytest
from support import address, is_aligned, isolated, pose_as_numpy

PAIRS = [(ndalloc.empty, np.empty), (ndalloc.zeros, np.zeros)]
NUMERIC = [np.dtype(code) for code in "?bBhHiIlLqQefdgFDG"]
PLAIN_DTYPES = [None, bool, int, float, complex, "f8", "float32", "i", "bool", *NUMERIC]
PLAIN_DTYPES += [dtype.type for dtype in NUMERIC]


class Length(int):
    pass


class Real(np.float32):
    pass


ODD_DTYPES = [object, str, "S3", "U2", ">f8", "M8[s]", "i2,f8", "(2,3)f4", Real]
ODD_DTYPES += [np.dtype(float, metadata={"unit": "m"}), ">m8[3ns]", "V5", ">U1", ">c16", bytes]
ODD_DTYPES += [np.dtype("u1,g,i2", align=True), "U2,S1", np.dtype(("i4", "i2,i2"))]
# NumPy puts another dtype in the place of these, or has more to do for them.
ODD_DTYPES += [">M8", ">U", "O,i1", "(2,)O", [], np.dtypes.Int8DType, np.dtypes.BytesDType]
ODD_DTYPES += [np.dtypes.StringDType, "T"] if hasattr(np.dtypes, "StringDType") else []
SHAPES = [
    (),
    0,
    1,
    3,
    8,
    32,
    33,
    5000,
    (1,),
    (2, 3),
    (1, 5, 1),
    (3, 1, 2),
    (0, 3),
    (2, 0),
    (1,) * 9,
]
SHAPES += [
    (20, 30, 4),
    [2, 3],
    np.int8(4),
    Length(2),
    (np.int64(2), 2),
    np.array([2, 2]),
    range(1, 3),
    [],
    [3, 0, 2],
    [2, 1, 3] * 3,
]


def describe(array):
    return (
        type(array),
        array.shape,
        array.strides,
        array.dtype,
        array.dtype.type,
        array.dtype.metadata,
        array.flags.num,
        array.base,
    )


@pytest.fixture(params=["plain", "installed"])
def either_way(request):
    if request.param == "installed":
        request.getfixturevalue("installed")


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(("ours", "numpys"), PAIRS)
@pytest.mark.parametrize("order", ["C", "F", "f", None])
def test_arrays_are_like_numpys(ours, numpys, order):
    for dtype in PLAIN_DTYPES + ODD_DTYPES:
        for shape in SHAPES:
            array, expected = ours(shape, dtype, order), numpys(shape, dtype, order)
            assert describe(array) == describe(expected), (shape, dtype)
            assert ndalloc.owns(array) or not ndalloc.is_installed()
            assert is_aligned(array) or not ndalloc.owns(array)
            if expected.dtype.hasobject or expected.dtype.kind == "U":
                assert np.array_equal(array, expected)
            elif ours is ndalloc.zeros:
                assert not any(ctypes.string_at(address(array), array.nbytes))
            # Later arrays must not find zeros here by chance.
            if not array.dtype.hasobject:
                ctypes.memset(address(array), 1, array.nbytes)


def test_numbers_are_on_the_heap_without_install():
    for dtype in PLAIN_DTYPES:
        for shape in (), 3, [20, 30], 100_000:
            assert ndalloc.owns(ndalloc.empty(shape, dtype)), dtype
    assert ndalloc.owns(ndalloc.zeros(order="F", dtype=np.uint8, shape=(16, 16)))


def test_the_general_path_leaves_the_contexts_handler_as_it_was():
    ndalloc.empty([3], "O,O")
    with pytest.raises(ValueError):
        ndalloc.empty(-1)
    assert not ndalloc.owns(np.empty(3))


@pytest.mark.parametrize("dtype", [None, "S3", "U2", ">f8", "M8[s]", "i2,f8", object])
def test_no_path_sets_no_context_variable(dtype):
    """Setting NumPy's handler and setting it back would take longer than making the array."""
    context = contextvars.Context()
    for shape in [2, 3], 0, np.int8(4):
        assert context.run(ndalloc.zeros, shape, dtype, "F").dtype == np.dtype(dtype)
    assert not context


@pytest.mark.parametrize("dtype", ["S3", "O,O"])
def test_a_length_is_read_once(dtype):
    class Growing(list):
        def __index__(self):
            self.append(None)
            return len(self)

    assert ndalloc.empty([Growing()], dtype).shape == (1,)


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize(("ours", "numpys"), PAIRS)
@pytest.mark.parametrize(
    "arguments",
    [
        (-1,),
        ((-2, -3),),
        ((0, -1),),
        (1.0,),
        ("3",),
        (True,),
        ((1, None),),
        (1 << 62,),
        (1 << 64,),
        ((1 << 32, 1 << 32),),
        ((1,) * 65,),
        (3, "no such type"),
        (3, float, "K"),
        (3, float, 1),
        (3, float, "\udcff"),
        ([0, 1 << 62], "S3"),
        ([1.0], "no such type", "K"),
        ([-1], "no such type"),
        ([1] * 32, "(" + "1," * 32 + "1)f8"),
        ([1 << 55], "S3"),
        ([1 << 55], object),
    ],
)
def test_errors_are_numpys(ours, numpys, arguments):
    with pytest.raises((TypeError, ValueError, MemoryError)) as expected:
        numpys(*arguments)
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        ours(*arguments)


def test_arguments_are_bound_as_by_a_python_function():
    built = "".join(["dt", "ype"])
    assert ndalloc.empty(3, **{built: "".join(["i", "2"])}).dtype == np.int16
    assert list(inspect.signature(ndalloc.zeros).parameters) == ["shape", "dtype", "order"]
    assert pickle.loads(pickle.dumps(ndalloc.zeros)) is ndalloc.zeros
    for arguments, options in [
        ((), {"dtype": int}),
        ((1, int, "C", 4), {}),
        ((1,), {"shape": 1}),
        ((1,), {"size": 1}),
    ]:
        with pytest.raises(TypeError) as expected:
            np.empty(*arguments, **options)
        with pytest.raises(TypeError, match=re.escape(str(expected.value))):
            ndalloc.empty(*arguments, **options)


def test_a_view_keeps_its_array_alive():
    array = ndalloc.zeros((2, 3))
    view, exported, reference = array.T[1:], memoryview(array), weakref.ref(array)
    array[1, 2] = 7
    del array
    others = [ndalloc.zeros((2, 3)) for _ in range(100)]
    assert view[1, 1] == exported[1, 2] == 7
    assert not any(other.any() for other in others)
    del view, exported
    assert reference() is None


def random_step(choose, length):
    """Something that replaces an array's data or shape, or reads all of it."""
    size = choose.choice([0, 1, 2, 7, 8, 32, 33, 600, 70_000])
    # A longer one would not be copied.
    state = np.arange(min(size, 100), dtype=float).__reduce__()[2]
    protocol = choose.randrange(2, pickle.HIGHEST_PROTOCOL + 1)
    return choose.choice(
        [
            lambda array: array.resize(size, refcheck=False),
            lambda array: array.resize((1, size, 2), refcheck=False),
            lambda array: array.resize((), refcheck=False),
            lambda array: array.resize((1,) * 9 + (length,), refcheck=False),
            lambda array: array.__setstate__(state),
            lambda array: array.fill(size),
            lambda array: pickle.loads(pickle.dumps(array, protocol)),
            lambda array: copy.deepcopy(array),
            lambda array: np.from_dlpack(array) + 1,
        ]
    )


# CPython's debug hooks catch overruns, and a block that goes back to the wrong allocator.
@isolated(PYTHONMALLOC="debug")
def test_any_life_of_an_array_matches_numpys_and_leaks_nothing():
    choose = random.Random(0)
    for _ in range(600):
        shape = choose.choice([(), 1, 7, 8, (4, 8), 33, 1000])
        array, model = ndalloc.zeros(shape), np.zeros(shape)
        array += 5
        model += 5
        for _ in range(choose.randrange(6)):
            step = random_step(choose, model.size)
            assert np.array_equal(step(array), step(model))
            assert np.array_equal(array, model)
            assert (array.strides, array.flags.num) == (model.strides, model.flags.num)
            assert is_aligned(array) or not ndalloc.owns(array)
    del array
    assert ndalloc.stats().live_bytes == 0


@pytest.mark.parametrize("moved", [False, True])
def test_a_failed_resize_keeps_the_data(moved):
    array = ndalloc.zeros(3)
    array += 7
    if moved:
        array.resize(4, refcheck=False)
    with pytest.raises(MemoryError):
        array.resize(1 << 55, refcheck=False)
    assert array[:3].tolist() == [7, 7, 7]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_shape_and_dtype_can_be_assigned():
    array = ndalloc.zeros(24, np.uint8)
    array[:] = np.arange(24)[::-1]
    array.shape = (2, 12)
    # Comparing such records takes scratch memory from the array's own handler.
    array.dtype = np.dtype([("first", "u1"), ("rest", ">u2")])
    array.sort()
    assert array["first"].tolist() == [[14, 17, 20, 23], [2, 5, 8, 11]]


@pytest.mark.parametrize(("shape", "size"), [(3, 24), (3000, 24_000), ([3], 24), (0, 1)])
def test_tracemalloc_sees_the_data_in_numpys_domain(shape, size):
    def traced():
        traces = tracemalloc.take_snapshot().traces
        return [trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain]

    ndalloc.empty(1)
    tracemalloc.start()
    try:
        array = ndalloc.empty(shape)
        assert traced() == [size]
        array.resize(5000, refcheck=False)
        assert traced() == [40_000]
        del array
        assert traced() == []
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", ["i2", "S3", "O", "(2,)i2"])
def test_references_are_balanced(dtype):
    dtype = np.dtype(dtype)

    def counts():
        for shape in 2, 2000, (2, 2), [2], 0:
            for _ in range(1000):
                ndalloc.empty(shape, dtype)
        # Arrays of objects hold None, and so do many other things.
        roughly = sys.getrefcount(None) // 500, sys.getallocatedblocks() // 500
        return sys.getrefcount(dtype), sys.getrefcount(np.ndarray), *roughly

    assert counts() == pytest.approx(counts(), abs=1)


def test_arrays_may_die_on_another_thread():
    with ThreadPoolExecutor(4) as pool:
        for length, array in enumerate(pool.map(ndalloc.zeros, range(2000))):
            assert array.shape == (length,)
            assert not array.any()
            array += 1


@isolated()
def test_they_work_with_an_untested_numpy():
    pose_as_numpy("2.99.0.dev0")
    for array in ndalloc.zeros(3), ndalloc.zeros(()), ndalloc.from_scalar(0.0):
        assert ndalloc.owns(array)
        assert not array.any()


@isolated()
def test_the_first_call_is_like_the_rest():
    assert ndalloc.owns(ndalloc.empty(1))
