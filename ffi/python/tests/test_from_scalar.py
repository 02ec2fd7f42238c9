"""from_scalar() against numpy.array()."""

import contextlib
import enum
import pickle
from fractions import Fraction

import ndalloc
import numpy as np
import pytest


class Celsius(float):
    pass


class Single(np.float32):
    pass


class Colour(enum.IntEnum):
    RED = 1


NUMBERS = [
    1.5,
    -0.0,
    float("inf"),
    1 - 2j,
    *(np.dtype(code).type(1) for code in "?bBhHiIlLqQefdgFDG"),
]
NUMBERS += [np.clongdouble(1 + 2j) / 3]
OTHERS = [True, False, 0, -1, 2**63 - 1, -(2**63), 2**63, 2**64, Celsius(3), Single(3), Colour.RED]
OTHERS += ["text", b"bytes", None, Fraction(1, 3), np.datetime64("2020-01-01"), np.array(2.5)]


@pytest.mark.parametrize("writeable", [True, False, 1, 0])
def test_it_equals_numpys_array(writeable):
    for x in NUMBERS + OTHERS:
        array, expected = ndalloc.from_scalar(x, writeable), np.array(x)
        assert (type(array), array.shape, array.dtype.type) == (np.ndarray, (), expected.dtype.type)
        assert repr(array) == repr(expected)
        assert array == expected == pickle.loads(pickle.dumps(array))
        assert (array.flags.writeable, array.flags.aligned) == (writeable, True)


def test_a_writeable_one_is_a_copy():
    for x in [*NUMBERS, True, 7, np.array(2.5)]:
        before, array = repr(x), ndalloc.from_scalar(x)
        assert array.flags.num == np.array(x).flags.num
        array[()] = 0
        array.resize(100, refcheck=False)
        assert not array.any()
        assert repr(x) == before


def test_a_read_only_one_is_a_copy_too():
    for x in NUMBERS:
        before, array = repr(x), ndalloc.from_scalar(x=x, writeable=False)
        assert array.base is None and memoryview(array).readonly
        with pytest.raises(ValueError, match="read-only"):
            array[()] = 0
        # Before 2.5, `at` ignores the flag.
        with contextlib.suppress(ValueError):
            np.add.at(array, (), array)
        assert repr(x) == before


def test_making_an_array_read_only_leaves_the_argument_writeable():
    x = np.array(2.5)
    ndalloc.from_scalar(x, writeable=False)
    assert x.flags.writeable


@pytest.mark.parametrize("x", [[1.0], (), np.ones((1, 1))])
def test_a_sequence_is_refused(x):
    with pytest.raises(TypeError, match="takes a scalar, but this"):
        ndalloc.from_scalar(x)
