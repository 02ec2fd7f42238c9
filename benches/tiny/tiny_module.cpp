// The ways to return three doubles from pybind11, and callgrind's switches.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <valgrind/callgrind.h>

#include <ndalloc_python.h>

namespace py = pybind11;

static void fill(double *three) {
    three[0] = 1;
    three[1] = 2;
    three[2] = 3;
}

// Filling an array that NumPy allocated is the cheapest use of array_t: no copy and no capsule.
static py::array_t<double> three_by_array_t() {
    py::array_t<double> array(3);
    fill(array.mutable_data());
    return array;
}

static py::object three_by_buffer() {
    const size_t length = 3;
    ndalloc_buffer *buffer = ndalloc_buffer_empty(NDALLOC_FLOAT64, 1, &length);
    if (buffer) fill(static_cast<double *>(ndalloc_buffer_data(buffer)));
    PyObject *array = ndalloc_buffer_to_ndarray(buffer);
    if (!array) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(array);
}

static py::object three_by_ndarray_empty() {
    const size_t length = 3;
    void *data;
    PyObject *array = ndalloc_ndarray_empty(NDALLOC_FLOAT64, 1, &length, &data);
    if (!array) throw py::error_already_set();
    fill(static_cast<double *>(data));
    return py::reinterpret_steal<py::object>(array);
}

PYBIND11_MODULE(tiny_module, module, py::mod_gil_not_used()) {
    if (ndalloc_import() < 0) throw py::error_already_set();
    module.def("three_by_array_t", three_by_array_t);
    module.def("three_by_buffer", three_by_buffer);
    module.def("three_by_ndarray_empty", three_by_ndarray_empty);
    module.def("start_counting", [] {
        CALLGRIND_START_INSTRUMENTATION;
        CALLGRIND_ZERO_STATS;
    });
    module.def("stop_counting", [](const char *label) { CALLGRIND_DUMP_STATS_AT(label); });
}
