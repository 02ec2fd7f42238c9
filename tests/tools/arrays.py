"""Commits the bugs that the arguments name, on arrays whose sizes tell them apart in a report."""

import ctypes
import sys

import numpy as np

constructor, *bugs = sys.argv[1:]
empty = np.empty
if constructor != "stock":
    import ndalloc

    older = np.ones(5000)
    ndalloc.install()
    older.resize(9000, refcheck=False)
    del older
    empty = {"numpy": np.empty, "ndalloc": ndalloc.empty}[constructor]
    assert ndalloc.owns(empty(1000)[500:]) and not ndalloc.owns(bytes(1000))

assert np.zeros(300_000).sum() == 0 and np.fromstring("1 " * 5000, sep=" ").sum() == 5000
byte, libc = ctypes.create_string_buffer(1), ctypes.CDLL(None)
# Valgrind reports each kind of access once for each function, so these use several.
for bug, size in (bug.split(":") for bug in bugs):
    array = empty(int(size), "u1")
    data = array.ctypes.data
    if bug.endswith("after_free"):
        del array
    if bug == "overflow_read":
        ctypes.memmove(byte, data + int(size), 1)
    elif bug == "overflow_write":
        ctypes.memmove(data + int(size), byte, 1)
    elif bug == "read_after_free":
        libc.memchr(ctypes.c_void_p(data), 0, ctypes.c_size_t(1))
    elif bug == "write_after_free":
        ctypes.memset(data, 0, 1)
    elif bug == "uninitialised_read":
        libc.strlen(ctypes.c_void_p(data))
print("finished")
