"""Work for Numba, PyTensor, Awkward Array, PyArrow and Dask."""
