"""Work for Numba, PyTensor, Awkward Array, PyArrow and Dask. None of it knows of ndalloc."""
