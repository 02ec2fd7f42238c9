"""Calls bridge.rs, which must be built at the path in ARRAY_BRIDGE."""

import ctypes as c
import os

import numpy as np

PATH = os.environ["ARRAY_BRIDGE"]
DTYPES = [np.dtype(code) for code in "?bhilBHILefdgFDG"]


class List(c.Structure):
    _fields_ = [("items", c.POINTER(c.c_ssize_t)), ("len", c.c_size_t)]

    @classmethod
    def from_param(cls, items):
        return cls((c.c_ssize_t * len(items))(*items), len(items))

    def get(self):
        return tuple(self.items[: self.len])


class Description(c.Structure):
    _fields_ = [
        ("data", c.c_size_t),
        ("shape", List),
        ("strides", List),
        ("device_type", c.c_int32),
        ("dtype", c.c_uint8),
        *((flag, c.c_bool) for flag in ["read_only", "shared", "c_contiguous", "f_contiguous"]),
    ]


def load(path):
    library, p = c.PyDLL(path), c.c_void_p
    for names, result, parameters in [
        ("needed_copy", c.c_bool, []),
        ("live_bytes", c.c_size_t, []),
        ("release", None, [p]),
        ("zeros", p, [c.c_uint8, List]),
        ("wrap", p, [p, c.c_uint8, List, List]),
        ("describe", Description, [p]),
        ("view_as", p, [p, c.c_uint8]),
        ("with_device", p, [p, c.c_int32]),
        ("permute reshape broadcast slice", p, [p, List]),
        ("copy to_dlpack to_dlpack_legacy from_dlpack from_dlpack_legacy", p, [p]),
    ]:
        for name in names.split():
            function = getattr(library, name)
            function.restype, function.argtypes = result, parameters
    return library


lib = load(PATH)


class Buffer:
    """One reference. NumPy reads it through the address, shape and strides that it reports."""

    def __init__(self, pointer):
        self.pointer = pointer
        assert pointer

    def __del__(self):
        if self.pointer:
            lib.release(self.pointer)

    @classmethod
    def wrap(cls, array):
        return cls(
            lib.wrap(array.ctypes.data, DTYPES.index(array.dtype), array.shape, array.strides)
        )

    @property
    def info(self):
        return lib.describe(self.pointer)

    @property
    def __array_interface__(self):
        info = self.info
        return {
            "version": 3,
            "data": (info.data, info.read_only),
            "typestr": DTYPES[info.dtype].str,
            "shape": info.shape.get(),
            "strides": info.strides.get(),
        }
