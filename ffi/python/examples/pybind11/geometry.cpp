// A pybind11 module that returns ndalloc's buffers as NumPy arrays.
#include <pybind11/pybind11.h>

#include <ndalloc_python.h>

#include <cmath>
#include <memory>

namespace py = pybind11;

namespace {

// Takes over a new reference. If that is NULL, it throws the exception that was set.
py::object checked(PyObject *array) {
    if (!array) throw py::error_already_set();
    return py::reinterpret_steal<py::object>(array);
}

// A small result: the elements lie in the array object's own block.
py::object direction(double azimuth, double elevation) {
    const size_t shape[] = {3};
    void *data;
    py::object vector = checked(ndalloc_ndarray_empty(NDALLOC_FLOAT64, 1, shape, &data));
    auto *xyz = static_cast<double *>(data);
    xyz[0] = std::cos(elevation) * std::cos(azimuth);
    xyz[1] = std::cos(elevation) * std::sin(azimuth);
    xyz[2] = std::sin(elevation);
    return vector;
}

// Two arrays on one buffer, which is filled without the GIL.
py::tuple circle(size_t count) {
    ndalloc_buffer *points;
    {
        py::gil_scoped_release unlocked;
        const size_t shape[] = {count, 2};
        points = ndalloc_buffer_empty(NDALLOC_FLOAT64, 2, shape);
        auto *xy = static_cast<double *>(ndalloc_buffer_data(points));
        for (size_t i = 0; xy && i < count; i++) {
            const double angle = 2 * M_PI * static_cast<double>(i) / static_cast<double>(count);
            xy[2 * i] = std::cos(angle);
            xy[2 * i + 1] = std::sin(angle);
        }
    }
    const std::shared_ptr<ndalloc_buffer> release_at_the_end(points, ndalloc_buffer_release);
    py::object by_point = checked(ndalloc_buffer_to_ndarray(ndalloc_buffer_retain(points)));
    py::object by_axis = checked(ndalloc_buffer_to_ndarray(ndalloc_buffer_transpose(points)));
    return py::make_tuple(by_point, by_axis);
}

} // namespace

PYBIND11_MODULE(geometry, module, py::mod_gil_not_used()) {
    if (ndalloc_import() < 0) throw py::error_already_set();
    module.def("direction", direction, "The unit vector with these angles, in radians.");
    module.def("circle", circle, "Points on the unit circle, as (count, 2) and as (2, count).");
}
