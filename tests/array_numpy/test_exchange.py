"""Buffers pass to and from NumPy by DLPack, and between two copies of the library."""

import ctypes as c
import shutil
import weakref

import numpy as np
import pytest
from bridge import DTYPES, PATH, Buffer, lib, load

new_capsule = c.PYFUNCTYPE(c.py_object, c.c_void_p, c.c_char_p, c.c_void_p)(
    ("PyCapsule_New", c.pythonapi)
)
open_capsule = c.PYFUNCTYPE(c.c_void_p, c.py_object, c.c_char_p)(
    ("PyCapsule_GetPointer", c.pythonapi)
)
rename_capsule = c.PYFUNCTYPE(c.c_int, c.py_object, c.c_char_p)(("PyCapsule_SetName", c.pythonapi))

NAMES = {False: b"dltensor_versioned", True: b"dltensor"}
USED_NAMES = {legacy: b"used_" + name for legacy, name in NAMES.items()}
IEEE = [dtype for dtype in DTYPES if dtype.char not in "gG"]
KEYS = [..., np.s_[::-1, 1::2], np.s_[1, 2, ...], np.s_[:0], np.s_[None, :, 1]]


class Producer:
    """A buffer as Python's DLPack protocol wants it."""

    def __init__(self, buffer, legacy):
        self.buffer, self.legacy = buffer, legacy

    def __dlpack__(self, **_):
        export = lib.to_dlpack_legacy if self.legacy else lib.to_dlpack
        return new_capsule(export(self.buffer.pointer), NAMES[self.legacy], None)

    def __dlpack_device__(self):
        return self.buffer.info.device_type, 0


def to_numpy(buffer, legacy):
    return np.from_dlpack(Producer(buffer, legacy))


def from_producer(array, legacy):
    capsule = array.__dlpack__(max_version=None if legacy else (1, 0))
    tensor = open_capsule(capsule, NAMES[legacy])
    buffer = Buffer((lib.from_dlpack_legacy if legacy else lib.from_dlpack)(tensor))
    rename_capsule(capsule, USED_NAMES[legacy])
    return buffer


def assert_same_memory(ours, theirs):
    np.testing.assert_array_equal(ours, theirs, strict=True)
    assert theirs.size == 0 or ours.ctypes.data == theirs.ctypes.data


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("dtype", IEEE, ids=str)
def test_numpy_imports_our_tensor_and_releases_it(dtype, legacy):
    base = np.arange(12).astype(dtype).reshape(3, 4)
    for key in KEYS:
        buffer = Buffer.wrap(base[key])
        array = to_numpy(buffer, legacy)
        assert_same_memory(array, base[key])
        assert buffer.info.shared
        # An empty tensor has no data, so NumPy makes its own.
        assert array.size == 0 or array.flags.writeable != legacy
        del array
        assert not buffer.info.shared


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("dtype", IEEE, ids=str)
def test_we_import_numpys_tensor_and_release_it(dtype, legacy):
    for key in KEYS:
        array = np.arange(12).astype(dtype).reshape(3, 4)[key]
        buffer, alive = from_producer(array, legacy), weakref.ref(array)
        assert_same_memory(np.asarray(buffer), array)
        assert buffer.info.read_only == legacy
        del array
        assert alive() is not None
        del buffer
        assert alive() is None


@pytest.mark.parametrize("device_type", [3, 11, 13])
def test_numpy_takes_pinned_and_managed_memory_and_gives_it_back_as_such(device_type):
    ordinary = from_producer(np.arange(3), legacy=False)
    array = to_numpy(Buffer(lib.with_device(ordinary.pointer, device_type)), legacy=False)
    assert array.tolist() == [0, 1, 2]
    assert from_producer(array, legacy=False).info.device_type == device_type


def test_read_only_crosses_both_ways():
    buffer = from_producer(np.broadcast_to(1.0, 3), legacy=False)
    assert buffer.info.read_only
    assert not to_numpy(buffer, legacy=False).flags.writeable


@pytest.mark.parametrize("length", [1, 100_000])
def test_a_buffer_goes_back_to_the_copy_that_made_it(tmp_path, length):
    other = load(shutil.copy(PATH, tmp_path))
    before = lib.live_bytes(), other.live_bytes()
    made = other.zeros(DTYPES.index(float), [length])
    view = lib.reshape(made, [1, length])
    lib.release(made)
    assert lib.live_bytes() > before[0] and other.live_bytes() > before[1] + 8 * length
    other.release(view)
    assert (lib.live_bytes(), other.live_bytes()) == before
