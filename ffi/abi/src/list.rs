//! The one list of the C functions.

/// Calls the macro `$then` with the signature of every C function. The types that the signatures
/// name are in [`crate::types`].
///
/// A table of function pointers made from this list has its order, so add only at the end.
#[macro_export]
macro_rules! with_functions {
    ($then:ident) => {
        $then! {
            fn ndalloc_abi_version() -> u32;

            fn ndalloc_malloc(size: usize) -> *mut c_void;
            fn ndalloc_calloc(count: usize, size: usize) -> *mut c_void;
            fn ndalloc_realloc(block: *mut c_void, size: usize) -> *mut c_void;
            fn ndalloc_aligned_alloc(align: usize, size: usize) -> *mut c_void;
            fn ndalloc_aligned_realloc(block: *mut c_void, align: usize, size: usize) -> *mut c_void;
            fn ndalloc_free(block: *mut c_void);
            fn ndalloc_free_sized(block: *mut c_void, size: usize);
            fn ndalloc_usable_size(block: *const c_void) -> usize;
            fn ndalloc_owns(address: *const c_void) -> bool;

            fn ndalloc_get_stats(out: *mut Stats, sizeof_out: usize);
            fn ndalloc_reset_peak();
            fn ndalloc_trim() -> usize;
            fn ndalloc_set_limit(bytes: usize);
            fn ndalloc_set_cache_limit(bytes: usize);
            fn ndalloc_set_idle_ms(milliseconds: u64);
            fn ndalloc_set_helper_thread(allowed: bool);
            fn ndalloc_set_huge_pages(allowed: bool);

            fn ndalloc_error_code() -> c_int;
            fn ndalloc_error_message() -> *const c_char;

            fn ndalloc_default_handler() -> *const RawHandler;
            fn ndalloc_handler_new(handler: *const RawHandler, on_unused: Callback) -> *mut HandlerRef;
            fn ndalloc_handler_release(handler: *mut HandlerRef);
            fn ndalloc_handler_enter(handler: *const HandlerRef) -> *mut HandlerRef;
            fn ndalloc_handler_leave(outer: *mut HandlerRef);

            fn ndalloc_dtype_size(dtype: c_int) -> usize;
            fn ndalloc_buffer_empty(dtype: c_int, ndim: usize, shape: *const usize) -> *mut RawBuffer;
            fn ndalloc_buffer_zeros(dtype: c_int, ndim: usize, shape: *const usize) -> *mut RawBuffer;
            fn ndalloc_buffer_new(
                dtype: c_int, ndim: usize, shape: *const usize,
                handler: *const HandlerRef, align: usize, flags: u32
            ) -> *mut RawBuffer;
            fn ndalloc_buffer_scalar(dtype: c_int, value: *const c_void) -> *mut RawBuffer;
            fn ndalloc_buffer_view_scalar(
                room: *mut ScalarHeader, dtype: c_int, value: *const c_void
            ) -> *mut RawBuffer;
            fn ndalloc_buffer_wrap(
                data: *mut c_void, dtype: c_int, ndim: usize, shape: *const usize,
                strides: *const isize, flags: u32, deleter: Callback, context: *mut c_void
            ) -> *mut RawBuffer;
            fn ndalloc_buffer_copy(buffer: *const RawBuffer) -> *mut RawBuffer;
            fn ndalloc_buffer_retain(buffer: *const RawBuffer) -> *mut RawBuffer;
            fn ndalloc_buffer_release(buffer: *mut RawBuffer);

            fn ndalloc_buffer_data(buffer: *const RawBuffer) -> *mut c_void;
            fn ndalloc_buffer_dtype(buffer: *const RawBuffer) -> c_int;
            fn ndalloc_buffer_ndim(buffer: *const RawBuffer) -> usize;
            fn ndalloc_buffer_shape(buffer: *const RawBuffer) -> *const usize;
            fn ndalloc_buffer_strides(buffer: *const RawBuffer) -> *const isize;
            fn ndalloc_buffer_len(buffer: *const RawBuffer) -> usize;
            fn ndalloc_buffer_flags(buffer: *const RawBuffer) -> u32;

            fn ndalloc_buffer_permute(
                buffer: *const RawBuffer, ndim: usize, axes: *const usize
            ) -> *mut RawBuffer;
            fn ndalloc_buffer_transpose(buffer: *const RawBuffer) -> *mut RawBuffer;
            fn ndalloc_buffer_slice(
                buffer: *const RawBuffer, count: usize, slices: *const RawSlice
            ) -> *mut RawBuffer;
            fn ndalloc_buffer_broadcast(
                buffer: *const RawBuffer, ndim: usize, shape: *const usize
            ) -> *mut RawBuffer;
            fn ndalloc_buffer_reshape(
                buffer: *const RawBuffer, ndim: usize, shape: *const usize
            ) -> *mut RawBuffer;
            fn ndalloc_buffer_read_only(buffer: *const RawBuffer) -> *mut RawBuffer;

            fn ndalloc_buffer_to_dlpack(buffer: *const RawBuffer) -> *mut DLManagedTensorVersioned;
            fn ndalloc_buffer_from_dlpack(tensor: *mut DLManagedTensorVersioned) -> *mut RawBuffer;
            fn ndalloc_buffer_to_dlpack_legacy(buffer: *const RawBuffer) -> *mut DLManagedTensor;
            fn ndalloc_buffer_from_dlpack_legacy(tensor: *mut DLManagedTensor) -> *mut RawBuffer;

            fn ndalloc_get_thread_stats(out: *mut ThreadStats, sizeof_out: usize);
            fn ndalloc_get_stats_by_size(out: *mut SizeStats, count: usize, sizeof_row: usize) -> usize;

            fn ndalloc_heap_new(limit: usize) -> *mut RawHeap;
            fn ndalloc_heap_new_in(memory: *mut c_void, size: usize) -> *mut RawHeap;
            fn ndalloc_heap_destroy(heap: *mut RawHeap);
            fn ndalloc_heap_malloc(heap: *mut RawHeap, size: usize) -> *mut c_void;
            fn ndalloc_heap_calloc(heap: *mut RawHeap, count: usize, size: usize) -> *mut c_void;
            fn ndalloc_heap_realloc(heap: *mut RawHeap, block: *mut c_void, size: usize) -> *mut c_void;
            fn ndalloc_heap_aligned_alloc(heap: *mut RawHeap, align: usize, size: usize) -> *mut c_void;
            fn ndalloc_heap_aligned_realloc(
                heap: *mut RawHeap, block: *mut c_void, align: usize, size: usize
            ) -> *mut c_void;
            fn ndalloc_heap_free(heap: *mut RawHeap, block: *mut c_void);
            fn ndalloc_heap_usable_size(heap: *const RawHeap, block: *const c_void) -> usize;
            fn ndalloc_heap_get_stats(heap: *const RawHeap, out: *mut Stats, sizeof_out: usize);
            fn ndalloc_heap_reset_peak(heap: *mut RawHeap);
            fn ndalloc_heap_trim(heap: *mut RawHeap) -> usize;
            fn ndalloc_heap_set_limit(heap: *mut RawHeap, bytes: usize);
            fn ndalloc_heap_handler(heap: *mut RawHeap) -> *const RawHandler;

            fn ndalloc_buffer_view_as(buffer: *const RawBuffer, dtype: c_int) -> *mut RawBuffer;
            fn ndalloc_buffer_device_type(buffer: *const RawBuffer) -> c_int;
            fn ndalloc_buffer_device_id(buffer: *const RawBuffer) -> c_int;
            fn ndalloc_buffer_with_device(
                buffer: *const RawBuffer, device_type: c_int, device_id: c_int
            ) -> *mut RawBuffer;
            fn ndalloc_handler_on_device(
                handler: *const HandlerRef, device_type: c_int, device_id: c_int, driver: *const RawDriver
            ) -> *mut HandlerRef;
        }
    };
}
