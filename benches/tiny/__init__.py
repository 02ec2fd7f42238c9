"""Calls that make and drop a tiny NumPy array, through ndalloc and without it."""

# Ours, and the stock call that does the same.
PAIRS = {
    "empty-1": ("ndalloc.empty(1)", "np.empty(1)"),
    "empty-1000": ("ndalloc.empty(1000)", "np.empty(1000)"),
    "zeros-2x3": ("ndalloc.zeros((2, 3), dtype=np.int32)", "np.zeros((2, 3), dtype=np.int32)"),
    "empty-general": ("ndalloc.empty([1], 'S3')", "np.empty([1], 'S3')"),
    "empty-objects": ("ndalloc.empty(3, object)", "np.empty(3, object)"),
    # NumPy's own constructor makes these two. A dtype class is the slowest way there.
    "empty-subarray": ("ndalloc.empty(1, subarray)", "np.empty(1, subarray)"),
    "empty-dtype-class": ("ndalloc.empty(1, Int8DType)", "np.empty(1, Int8DType)"),
    "from-scalar": ("ndalloc.from_scalar(1.0)", "np.array(1.0)"),
    "from-scalar-read-only": ("ndalloc.from_scalar(1.0, writeable=False)", "np.array(1.0)"),
    "pybind11-ndarray": ("three_by_ndarray_empty()", "three_by_array_t()"),
    "pybind11-buffer": ("three_by_buffer()", "three_by_array_t()"),
}

# NumPy's own calls, whose instructions are counted with and without install().
COUNTED = {
    "np-empty": "np.empty(1)",
    "np-add": "np.add(1.0, 2.0)",
    "np-expression": "(ten * ten + ten) * (ten - ten) + 2 * ten",
}
COUNTED_CALLS = 10_000
