"""Chains of random views over random strides must agree with NumPy at every step."""

import math
import random
from collections import Counter

import numpy as np
import pytest
from bridge import DTYPES, Buffer, lib

MEMORY = np.random.default_rng(0).integers(0, 256, 1 << 22, dtype=np.uint8)
NONE = -(2**63)


def random_array(rng):
    """Dense, gapped, reversed, repeated, overlapping and misaligned axes, in any order."""
    dtype = rng.choice(DTYPES[1:])
    shape = rng.choices(range(7), [1, 12, 16, 12, 12, 2, 6], k=rng.randint(0, 5))
    strides, step = [], dtype.itemsize
    for length in reversed(shape):
        step *= rng.choices([1, 2, -1], [8, 1, 1])[0]
        odd = [0, rng.randint(-9, 9) * dtype.itemsize, rng.randint(-99, 99)]
        strides.insert(0, rng.choice(odd) if rng.random() < 0.1 else step)
        step *= max(length, 1)
    try:
        array = np.ndarray(shape, dtype, MEMORY, MEMORY.size // 2, strides)
    except ValueError:
        return random_array(rng)
    return (
        array.transpose(rng.sample(range(array.ndim), array.ndim)) if rng.random() < 0.3 else array
    )


# Each of these gives the words for the bridge, and NumPy's way to the same view.


def permute(rng, array):
    kept = [axis for axis, n in enumerate(array.shape) if rng.random() < (0.5 if n == 1 else 0.97)]
    dropped = tuple(axis for axis in range(array.ndim) if axis not in kept)
    axes = kept + [-1] * rng.randint(0, 2)
    rng.shuffle(axes)
    order = [kept.index(axis) for axis in axes if axis != -1]
    added = [position for position, axis in enumerate(axes) if axis == -1]
    return axes, lambda: np.expand_dims(array.squeeze(dropped).transpose(order), added)


def slice_(rng, array):
    words, key = [], []
    for _ in range(rng.randint(0, array.ndim) + (rng.random() < 0.03)):
        start, stop = (None if rng.random() < 0.65 else rng.randint(-8, 8) for _ in "ab")
        step = rng.choices([1, -1, 2, -2, 3, -5, 2**62, 0], [20, 10, 10, 5, 5, 2, 1, 1])[0]
        if rng.random() < 0.15:
            key.append(rng.randint(-3, 2))
            words += [1, key[-1], 0, 0]
        else:
            key.append(slice(start, stop, step))
            words += [0, *(NONE if bound is None else bound for bound in (start, stop)), step]
    return words, lambda: array[(*key, ...)]


def broadcast(rng, array):
    shape = [rng.randint(1, 3) for _ in range(rng.randint(0, 2))]
    shape += [
        rng.randint(0, 4) if rng.random() < (0.5 if n == 1 else 0.03) else n for n in array.shape
    ]
    return shape, lambda: np.broadcast_to(array, shape)


def reshape(rng, array):
    primes = {4: [2, 2], 6: rng.choice([[2, 3], [3, 2]])}
    factors = [factor for n in array.shape for factor in primes.get(n, [n])]
    if rng.random() < 0.3:
        rng.shuffle(factors)
    shape = []
    while factors or rng.random() < 0.2:
        count = rng.choice([0, 1, 1, 2, 3])
        shape.append(math.prod(factors[:count]))
        factors = factors[count:]
    if shape and rng.random() < 0.3:
        shape[rng.randrange(len(shape))] = rng.choice([-1, -1, -1, 5])
    return shape, lambda: array.reshape(shape, copy=False)


def view_as(rng, array):
    dtype = rng.choice(DTYPES[1:])
    return DTYPES.index(dtype), lambda: array.view(dtype)


def assert_same(buffer, array):
    info, ours = buffer.info, np.asarray(buffer)
    assert (ours.shape, ours.dtype, info.read_only) == (
        array.shape,
        array.dtype,
        not array.flags.writeable,
    )
    assert (info.c_contiguous, info.f_contiguous) == (
        array.flags.c_contiguous,
        array.flags.f_contiguous,
    )
    if array.size:
        followed = [axis for axis, n in enumerate(array.shape) if n > 1]
        assert info.data == array.ctypes.data
        assert [ours.strides[axis] for axis in followed] == [
            array.strides[axis] for axis in followed
        ]
    # As plain bytes, since NumPy need not copy a long double's padding.
    elements = array.view(f"V{array.itemsize}").tobytes()
    assert np.asarray(Buffer(lib.copy(buffer.pointer))).tobytes() == elements


@pytest.mark.parametrize("seed", range(4))
def test_views_match_numpy(seed):
    rng, seen = random.Random(seed), Counter()
    steps = [
        (permute, lib.permute),
        (slice_, lib.slice),
        (broadcast, lib.broadcast),
        (reshape, lib.reshape),
        (view_as, lib.view_as),
    ]
    for _ in range(2000):
        array = random_array(rng)
        buffer = Buffer.wrap(array)
        for draw, ours in rng.choices(steps, [2, 3, 1, 4, 1], k=4):
            words, theirs = draw(rng, array)
            pointer = ours(buffer.pointer, words)
            case = (draw.__name__, array.shape, array.strides, words)
            try:
                view = theirs()
            except (ValueError, IndexError) as error:
                assert not pointer, case
                assert lib.needed_copy() == ("copy" in str(error)), case
                seen[draw, "needs a copy" if lib.needed_copy() else "refused"] += 1
                continue
            assert pointer, case
            seen[draw, "of dense" if array.flags.c_contiguous else "of strided"] += 1
            buffer, array = Buffer(pointer), view
            assert_same(buffer, array)
    # Every step both succeeded and failed in each way that it can, and often.
    assert len(seen) == 16 and min(seen.values()) >= 20, seen
