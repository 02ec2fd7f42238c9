/* Data that is not ndalloc's. Being a second source file, it also shows that one import serves all. */
#include <ndalloc_python.h>

#include <stdlib.h>

static int allocations, frees;

static void *counted_malloc(void *context, size_t size) {
    allocations++;
    return malloc(size);
}

static void *counted_calloc(void *context, size_t count, size_t size) {
    allocations++;
    return calloc(count, size);
}

static void release(void *block) {
    frees++;
    free(block);
}

static void counted_free(void *context, void *block, size_t size) {
    release(block);
}

PyObject *probe_counted(PyObject *module, PyObject *length) {
    const ndalloc_handler counting = {"counting", 1, {NULL, counted_malloc, counted_calloc, NULL, counted_free}};
    const size_t shape = PyLong_AsSize_t(length);
    ndalloc_handler_ref *handler = ndalloc_handler_new(&counting, NULL);
    ndalloc_buffer *buffer = ndalloc_buffer_new(NDALLOC_INT32, 1, &shape, handler, 0, NDALLOC_BUFFER_ZEROED);
    ndalloc_handler_release(handler);
    return ndalloc_buffer_to_ndarray(buffer);
}

PyObject *probe_wrapped(PyObject *module, PyObject *unused) {
    const size_t shape = 4;
    void *data = counted_calloc(NULL, shape, sizeof(int32_t));
    return ndalloc_buffer_to_ndarray(ndalloc_buffer_wrap(data, NDALLOC_INT32, 1, &shape, NULL, 0, release, data));
}

PyObject *probe_counts(PyObject *module, PyObject *unused) {
    return Py_BuildValue("ii", allocations, frees);
}
