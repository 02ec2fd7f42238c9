/* The module that test_extensions.py drives. Buffers and blocks cross into Python as integers. */
#include <ndalloc_python.h>

PyObject *probe_counted(PyObject *module, PyObject *length);
PyObject *probe_counts(PyObject *module, PyObject *unused);
PyObject *probe_wrapped(PyObject *module, PyObject *unused);

static PyObject *import(PyObject *module, PyObject *unused) {
    return ndalloc_import() < 0 ? NULL : Py_NewRef(Py_None);
}

static PyObject *allocate(PyObject *module, PyObject *size) {
    return PyLong_FromVoidPtr(ndalloc_malloc(PyLong_AsSize_t(size)));
}

static PyObject *free_block(PyObject *module, PyObject *block) {
    ndalloc_free(PyLong_AsVoidPtr(block));
    return Py_NewRef(Py_None);
}

static size_t read_shape(PyObject *lengths, size_t *shape) {
    size_t ndim = (size_t)PyTuple_Size(lengths);
    for (size_t axis = 0; axis < ndim; axis++) {
        shape[axis] = PyLong_AsSize_t(PyTuple_GetItem(lengths, (Py_ssize_t)axis));
    }
    return ndim;
}

static PyObject *zeros(PyObject *module, PyObject *arguments) {
    int dtype, fortran;
    PyObject *lengths;
    if (!PyArg_ParseTuple(arguments, "iO!p", &dtype, &PyTuple_Type, &lengths, &fortran)) return NULL;
    size_t shape[100], ndim = read_shape(lengths, shape);
    uint32_t flags = NDALLOC_BUFFER_ZEROED | (fortran ? NDALLOC_BUFFER_F_ORDER : 0);
    return PyLong_FromVoidPtr(ndalloc_buffer_new(dtype, ndim, shape, NULL, 0, flags));
}

static PyObject *empty(PyObject *module, PyObject *arguments) {
    int dtype;
    PyObject *lengths;
    if (!PyArg_ParseTuple(arguments, "iO!", &dtype, &PyTuple_Type, &lengths)) return NULL;
    size_t shape[100], ndim = read_shape(lengths, shape);
    void *data;
    PyObject *array = ndalloc_ndarray_empty(dtype, ndim, ndim ? shape : NULL, &data);
    return array ? Py_BuildValue("NN", array, PyLong_FromVoidPtr(data)) : NULL;
}

static PyObject *retain(PyObject *module, PyObject *buffer) {
    return PyLong_FromVoidPtr(ndalloc_buffer_retain(PyLong_AsVoidPtr(buffer)));
}

static PyObject *data(PyObject *module, PyObject *buffer) {
    return PyLong_FromVoidPtr(ndalloc_buffer_data(PyLong_AsVoidPtr(buffer)));
}

static PyObject *to_ndarray(PyObject *module, PyObject *buffer) {
    return ndalloc_buffer_to_ndarray(PyLong_AsVoidPtr(buffer));
}

/* Of a buffer of shape (4,): [::-2], a broadcast to (3, 4), and all of it read-only. */
static PyObject *views(PyObject *module, PyObject *address) {
    const ndalloc_buffer *buffer = PyLong_AsVoidPtr(address);
    const ndalloc_slice backwards = {NDALLOC_OPEN, NDALLOC_OPEN, -2};
    const size_t wider[] = {3, 4};
    return Py_BuildValue("NNN", ndalloc_buffer_to_ndarray(ndalloc_buffer_slice(buffer, 1, &backwards)),
                         ndalloc_buffer_to_ndarray(ndalloc_buffer_broadcast(buffer, 2, wider)),
                         ndalloc_buffer_to_ndarray(ndalloc_buffer_read_only(buffer)));
}

static PyObject *on_device(PyObject *module, PyObject *type) {
    ndalloc_buffer *zero = ndalloc_buffer_zeros(NDALLOC_FLOAT64, 0, NULL);
    ndalloc_buffer *marked = ndalloc_buffer_with_device(zero, (int)PyLong_AsLong(type), 0);
    ndalloc_buffer_release(zero);
    return ndalloc_buffer_to_ndarray(marked);
}

static PyObject *borrowed(PyObject *module, PyObject *number) {
    static double value;
    ndalloc_scalar_room room;
    value = PyFloat_AsDouble(number);
    return ndalloc_buffer_to_ndarray(ndalloc_buffer_view_scalar(&room, NDALLOC_FLOAT64, &value));
}

static PyMethodDef methods[] = {
    {"ndalloc_import", import, METH_NOARGS, NULL},
    {"allocate", allocate, METH_O, NULL},
    {"free", free_block, METH_O, NULL},
    {"zeros", zeros, METH_VARARGS, NULL},
    {"empty", empty, METH_VARARGS, NULL},
    {"retain", retain, METH_O, NULL},
    {"data", data, METH_O, NULL},
    {"to_ndarray", to_ndarray, METH_O, NULL},
    {"views", views, METH_O, NULL},
    {"on_device", on_device, METH_O, NULL},
    {"borrowed", borrowed, METH_O, NULL},
    {"counted", probe_counted, METH_O, NULL},
    {"wrapped", probe_wrapped, METH_NOARGS, NULL},
    {"counts", probe_counts, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyMODINIT_FUNC PyInit_probe(void) {
    static PyModuleDef_Slot slots[] = {
#ifdef Py_GIL_DISABLED
        {Py_mod_gil, Py_MOD_GIL_NOT_USED},
#endif
        {0, NULL},
    };
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "probe", .m_methods = methods,
                                     .m_slots = slots};
    return PyModuleDef_Init(&definition);
}
