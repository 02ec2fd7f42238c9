/* ndalloc for Python extension modules, in C, C++ or Cython. There is nothing to link.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Include this in place of ndalloc.h, and call ndalloc_import() while the module initialises. Each
 * function of ndalloc.h then works on the heap of the package ndalloc, with or without the GIL. */
#ifndef NDALLOC_PYTHON_H
#define NDALLOC_PYTHON_H

#ifdef NDALLOC_HPP
#error "include ndalloc_python.h before ndalloc.hpp"
#endif

#include <Python.h>

#include "ndalloc.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Names that end in an underscore are not for use outside this header. */
struct ndalloc_table_ {
    uint32_t abi_version;
    void (*const *functions)(void);
    PyObject *(*buffer_to_ndarray)(ndalloc_buffer *buffer);
    PyObject *(*ndarray_empty)(int dtype, size_t ndim, const size_t *shape, void **data);
};

/* The imported table. All source files of a module share this variable, and each module has its own. */
#ifdef _WIN32
__declspec(selectany) const struct ndalloc_table_ *ndalloc_imported_ = NULL;
#else
extern __attribute__((weak, visibility("hidden"))) const struct ndalloc_table_ *ndalloc_imported_;
const struct ndalloc_table_ *ndalloc_imported_;
#endif

static inline const struct ndalloc_table_ *ndalloc_get_table_(void) {
    if (!ndalloc_imported_) {
        Py_FatalError("an extension module used ndalloc before calling ndalloc_import()");
    }
    return ndalloc_imported_;
}

/* Imports the package, but not NumPy. Returns 0, or -1 with an exception set. Needs the GIL. One call
 * serves every source file of the module. */
static inline int ndalloc_import(void) {
    const struct ndalloc_table_ *table =
        (const struct ndalloc_table_ *)PyCapsule_Import("ndalloc._native._table", 0);
    if (!table) return -1;
    if (table->abi_version != NDALLOC_ABI_VERSION) {
        PyErr_Format(PyExc_ImportError,
                     "this module was built for version %d of ndalloc's C interface, but the "
                     "installed ndalloc has version %d: build the module again",
                     NDALLOC_ABI_VERSION, (int)table->abi_version);
        return -1;
    }
    ndalloc_imported_ = table;
    return 0;
}

/* A numpy.ndarray on the buffer's data, or NULL with an exception set. Needs the GIL.
 *
 * It takes over the caller's reference, also when it fails. For a NULL buffer it raises this thread's
 * last ndalloc error, as MemoryError or ValueError, so a function's result can be passed unchecked.
 * The data is not copied, unless it came from ndalloc_buffer_view_scalar: the array would outlive that. */
static inline PyObject *ndalloc_buffer_to_ndarray(ndalloc_buffer *buffer) {
    return ndalloc_get_table_()->buffer_to_ndarray(buffer);
}

/* A new numpy.ndarray in C order with its elements not set, as from ndalloc.empty(); or NULL with an
 * exception set. Needs the GIL. *data becomes the address of the elements, or NULL. For a small array,
 * this is faster than making a buffer and converting it. It ignores the thread's handler. */
static inline PyObject *ndalloc_ndarray_empty(int dtype, size_t ndim, const size_t *shape, void **data) {
    return ndalloc_get_table_()->ndarray_empty(dtype, ndim, shape, data);
}

#ifdef __cplusplus
}
#endif

/* Each name of ndalloc.h becomes its entry in the table, with the type that it is declared to have. */
#define NDALLOC_ENTRY_(index, name) (*(__typeof__(name) *)ndalloc_get_table_()->functions[index])

#define ndalloc_abi_version NDALLOC_ENTRY_(0, ndalloc_abi_version)
#define ndalloc_malloc NDALLOC_ENTRY_(1, ndalloc_malloc)
#define ndalloc_calloc NDALLOC_ENTRY_(2, ndalloc_calloc)
#define ndalloc_realloc NDALLOC_ENTRY_(3, ndalloc_realloc)
#define ndalloc_aligned_alloc NDALLOC_ENTRY_(4, ndalloc_aligned_alloc)
#define ndalloc_aligned_realloc NDALLOC_ENTRY_(5, ndalloc_aligned_realloc)
#define ndalloc_free NDALLOC_ENTRY_(6, ndalloc_free)
#define ndalloc_free_sized NDALLOC_ENTRY_(7, ndalloc_free_sized)
#define ndalloc_usable_size NDALLOC_ENTRY_(8, ndalloc_usable_size)
#define ndalloc_owns NDALLOC_ENTRY_(9, ndalloc_owns)
#define ndalloc_get_stats NDALLOC_ENTRY_(10, ndalloc_get_stats)
#define ndalloc_reset_peak NDALLOC_ENTRY_(11, ndalloc_reset_peak)
#define ndalloc_trim NDALLOC_ENTRY_(12, ndalloc_trim)
#define ndalloc_set_limit NDALLOC_ENTRY_(13, ndalloc_set_limit)
#define ndalloc_set_cache_limit NDALLOC_ENTRY_(14, ndalloc_set_cache_limit)
#define ndalloc_set_idle_ms NDALLOC_ENTRY_(15, ndalloc_set_idle_ms)
#define ndalloc_set_helper_thread NDALLOC_ENTRY_(16, ndalloc_set_helper_thread)
#define ndalloc_set_huge_pages NDALLOC_ENTRY_(17, ndalloc_set_huge_pages)
#define ndalloc_error_code NDALLOC_ENTRY_(18, ndalloc_error_code)
#define ndalloc_error_message NDALLOC_ENTRY_(19, ndalloc_error_message)
#define ndalloc_default_handler NDALLOC_ENTRY_(20, ndalloc_default_handler)
#define ndalloc_handler_new NDALLOC_ENTRY_(21, ndalloc_handler_new)
#define ndalloc_handler_release NDALLOC_ENTRY_(22, ndalloc_handler_release)
#define ndalloc_handler_enter NDALLOC_ENTRY_(23, ndalloc_handler_enter)
#define ndalloc_handler_leave NDALLOC_ENTRY_(24, ndalloc_handler_leave)
#define ndalloc_dtype_size NDALLOC_ENTRY_(25, ndalloc_dtype_size)
#define ndalloc_buffer_empty NDALLOC_ENTRY_(26, ndalloc_buffer_empty)
#define ndalloc_buffer_zeros NDALLOC_ENTRY_(27, ndalloc_buffer_zeros)
#define ndalloc_buffer_new NDALLOC_ENTRY_(28, ndalloc_buffer_new)
#define ndalloc_buffer_scalar NDALLOC_ENTRY_(29, ndalloc_buffer_scalar)
#define ndalloc_buffer_view_scalar NDALLOC_ENTRY_(30, ndalloc_buffer_view_scalar)
#define ndalloc_buffer_wrap NDALLOC_ENTRY_(31, ndalloc_buffer_wrap)
#define ndalloc_buffer_copy NDALLOC_ENTRY_(32, ndalloc_buffer_copy)
#define ndalloc_buffer_retain NDALLOC_ENTRY_(33, ndalloc_buffer_retain)
#define ndalloc_buffer_release NDALLOC_ENTRY_(34, ndalloc_buffer_release)
#define ndalloc_buffer_data NDALLOC_ENTRY_(35, ndalloc_buffer_data)
#define ndalloc_buffer_dtype NDALLOC_ENTRY_(36, ndalloc_buffer_dtype)
#define ndalloc_buffer_ndim NDALLOC_ENTRY_(37, ndalloc_buffer_ndim)
#define ndalloc_buffer_shape NDALLOC_ENTRY_(38, ndalloc_buffer_shape)
#define ndalloc_buffer_strides NDALLOC_ENTRY_(39, ndalloc_buffer_strides)
#define ndalloc_buffer_len NDALLOC_ENTRY_(40, ndalloc_buffer_len)
#define ndalloc_buffer_flags NDALLOC_ENTRY_(41, ndalloc_buffer_flags)
#define ndalloc_buffer_permute NDALLOC_ENTRY_(42, ndalloc_buffer_permute)
#define ndalloc_buffer_transpose NDALLOC_ENTRY_(43, ndalloc_buffer_transpose)
#define ndalloc_buffer_slice NDALLOC_ENTRY_(44, ndalloc_buffer_slice)
#define ndalloc_buffer_broadcast NDALLOC_ENTRY_(45, ndalloc_buffer_broadcast)
#define ndalloc_buffer_reshape NDALLOC_ENTRY_(46, ndalloc_buffer_reshape)
#define ndalloc_buffer_read_only NDALLOC_ENTRY_(47, ndalloc_buffer_read_only)
#define ndalloc_buffer_to_dlpack NDALLOC_ENTRY_(48, ndalloc_buffer_to_dlpack)
#define ndalloc_buffer_from_dlpack NDALLOC_ENTRY_(49, ndalloc_buffer_from_dlpack)
#define ndalloc_buffer_to_dlpack_legacy NDALLOC_ENTRY_(50, ndalloc_buffer_to_dlpack_legacy)
#define ndalloc_buffer_from_dlpack_legacy NDALLOC_ENTRY_(51, ndalloc_buffer_from_dlpack_legacy)
#define ndalloc_get_thread_stats NDALLOC_ENTRY_(52, ndalloc_get_thread_stats)
#define ndalloc_get_stats_by_size NDALLOC_ENTRY_(53, ndalloc_get_stats_by_size)
#define ndalloc_heap_new NDALLOC_ENTRY_(54, ndalloc_heap_new)
#define ndalloc_heap_new_in NDALLOC_ENTRY_(55, ndalloc_heap_new_in)
#define ndalloc_heap_destroy NDALLOC_ENTRY_(56, ndalloc_heap_destroy)
#define ndalloc_heap_malloc NDALLOC_ENTRY_(57, ndalloc_heap_malloc)
#define ndalloc_heap_calloc NDALLOC_ENTRY_(58, ndalloc_heap_calloc)
#define ndalloc_heap_realloc NDALLOC_ENTRY_(59, ndalloc_heap_realloc)
#define ndalloc_heap_aligned_alloc NDALLOC_ENTRY_(60, ndalloc_heap_aligned_alloc)
#define ndalloc_heap_aligned_realloc NDALLOC_ENTRY_(61, ndalloc_heap_aligned_realloc)
#define ndalloc_heap_free NDALLOC_ENTRY_(62, ndalloc_heap_free)
#define ndalloc_heap_usable_size NDALLOC_ENTRY_(63, ndalloc_heap_usable_size)
#define ndalloc_heap_get_stats NDALLOC_ENTRY_(64, ndalloc_heap_get_stats)
#define ndalloc_heap_reset_peak NDALLOC_ENTRY_(65, ndalloc_heap_reset_peak)
#define ndalloc_heap_trim NDALLOC_ENTRY_(66, ndalloc_heap_trim)
#define ndalloc_heap_set_limit NDALLOC_ENTRY_(67, ndalloc_heap_set_limit)
#define ndalloc_heap_handler NDALLOC_ENTRY_(68, ndalloc_heap_handler)
#define ndalloc_buffer_view_as NDALLOC_ENTRY_(69, ndalloc_buffer_view_as)
#define ndalloc_buffer_device_type NDALLOC_ENTRY_(70, ndalloc_buffer_device_type)
#define ndalloc_buffer_device_id NDALLOC_ENTRY_(71, ndalloc_buffer_device_id)
#define ndalloc_buffer_with_device NDALLOC_ENTRY_(72, ndalloc_buffer_with_device)
#define ndalloc_handler_on_device NDALLOC_ENTRY_(73, ndalloc_handler_on_device)

#endif
