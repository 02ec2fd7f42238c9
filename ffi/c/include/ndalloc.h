/* ndalloc: a memory allocator and array-buffer service. For C99 and later, and C++.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 *
 * Any function may be called on any thread, and on both sides of a fork, but not from a signal
 * handler. Nothing needs initialising. */
#ifndef NDALLOC_H
#define NDALLOC_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Raised by each release that adds a function or a field. Nothing is ever removed or changed, so the
 * library has everything in this header if ndalloc_abi_version() >= NDALLOC_ABI_VERSION. */
#define NDALLOC_ABI_VERSION 3
uint32_t ndalloc_abi_version(void);

/* ---- Blocks -------------------------------------------------------------------------------------
 *
 * A block is aligned to 16 bytes at least, and size 0 gives a real, minimal block. Failure is NULL,
 * with errno ENOMEM, or EINVAL for an alignment that is no power of two; success leaves errno alone.
 * Never pass these blocks to the C library's free(), or malloc()'s blocks to these functions. */

void *ndalloc_malloc(size_t size);

/* count * size bytes, all zero. Fails if the product overflows. */
void *ndalloc_calloc(size_t count, size_t size);

/* Resizes a block, perhaps moving it, and keeps the contents that fit. A NULL block means a new one.
 * Size 0 does not free. On failure the old block is untouched and still the caller's. */
void *ndalloc_realloc(void *block, size_t size);

/* A block at a multiple of align. The size need not be such a multiple. */
void *ndalloc_aligned_alloc(size_t align, size_t size);

/* ndalloc_realloc, with the result at a multiple of align, whatever alignment the block had. */
void *ndalloc_aligned_realloc(void *block, size_t align, size_t size);

/* Frees a block from any of the above, made on any thread. Ignores NULL and leaves errno alone.
 * A pointer from elsewhere stops the program with a message. */
void ndalloc_free(void *block);

/* A faster ndalloc_free, which checks nothing. The size must be the one that ndalloc_malloc,
 * ndalloc_calloc (the product) or ndalloc_realloc was given. Not for the aligned functions' blocks. */
void ndalloc_free_sized(void *block, size_t size);

/* How many bytes of the block may be used: its size or more. 0 for NULL or a foreign pointer. */
size_t ndalloc_usable_size(const void *block);

/* Whether the address lies in ndalloc's heap. Safe on any address, mapped or not. True for every
 * byte of a live block; for a freed one it may be either. */
bool ndalloc_owns(const void *address);

/* ---- Figures --------------------------------------------------------------------------------- */

/* Later versions may add fields at the end. */
typedef struct ndalloc_stats {
    size_t live_bytes;      /* blocks in use, at their rounded sizes */
    size_t cached_bytes;    /* free, and not yet returned to the system */
    size_t peak_live_bytes; /* the most in use, to within what thread caches hold */
    size_t metadata_bytes;  /* ndalloc's own records */
    size_t mapped_bytes;    /* address space */
    size_t pinned_bytes;    /* the part of cached_bytes that ndalloc_trim cannot return */
} ndalloc_stats;

/* Pass sizeof *out. Writes just that many bytes; fields that the library does not know become 0.
 * pinned_bytes can take milliseconds in a fragmented heap: pass its offset as the size to skip it. */
void ndalloc_get_stats(ndalloc_stats *out, size_t sizeof_out);

/* Starts peak_live_bytes again from what is in use now. */
void ndalloc_reset_peak(void);

/* Gives every thread's cached memory back to the system. Returns the number of bytes given back. */
size_t ndalloc_trim(void);

/* Later versions may add fields at the end of these two. */
typedef struct ndalloc_thread_stats {
    uint64_t allocated_bytes; /* blocks that the thread has allocated, at their rounded sizes */
    uint64_t freed_bytes;     /* blocks that it has freed, whichever thread allocated them */
} ndalloc_thread_stats;

typedef struct ndalloc_size_stats {
    size_t size;       /* the largest block that counts here */
    size_t live_bytes; /* blocks in use */
    size_t free_bytes; /* free, and not yet returned to the system */
} ndalloc_size_stats;

/* The calling thread's exact totals since it began, apart from separate heaps. Pass sizeof *out. */
void ndalloc_get_thread_stats(ndalloc_thread_stats *out, size_t sizeof_out);

/* Writes up to count rows, one for each block size in use, smallest first. Pass sizeof *out as
 * sizeof_row. Returns the total number of rows, which may exceed count and is under 160. It can take
 * milliseconds in a large heap. */
size_t ndalloc_get_stats_by_size(ndalloc_size_stats *out, size_t count, size_t sizeof_row);

/* ---- Settings -----------------------------------------------------------------------------------
 *
 * Each applies to the whole heap, and overrides the environment variable named beside it. */

/* NDALLOC_LIMIT: a cap on live plus cached memory. At the cap, cached memory is released first, and
 * then requests fail. A cap below current use only stops growth. SIZE_MAX: no cap, the default. */
void ndalloc_set_limit(size_t bytes);

/* NDALLOC_CACHE_LIMIT: the most to keep cached. Never makes a request fail. SIZE_MAX: no cap. */
void ndalloc_set_cache_limit(size_t bytes);

/* NDALLOC_IDLE_MS: how long memory lies unused before it is returned. 0: at once. UINT64_MAX: never. */
void ndalloc_set_idle_ms(uint64_t milliseconds);

/* NDALLOC_HELPER_THREAD: whether a thread may be started to return idle memory. Without it, memory is
 * returned only during calls to the allocator. */
void ndalloc_set_helper_thread(bool allowed);

/* NDALLOC_HUGE_PAGES: whether large blocks may lie on transparent huge pages. */
void ndalloc_set_huge_pages(bool allowed);

/* ---- Errors of handlers, heaps and buffers ------------------------------------------------------
 *
 * The functions below fail by returning NULL. They then change nothing, call no deleter, and record why
 * for the calling thread. Success does not clear the record. Later versions may add codes. */

enum {
    NDALLOC_ERROR_NONE = 0,        /* nothing has failed on this thread */
    NDALLOC_ERROR_NO_MEMORY = 1,   /* the heap or the handler refused */
    NDALLOC_ERROR_INVALID = 2,     /* a bad shape, axis, type, flag or pointer */
    NDALLOC_ERROR_NEEDS_COPY = 3,  /* no view has that shape: reshape a copy */
    NDALLOC_ERROR_UNSUPPORTED = 4, /* DLPack and buffers cannot both express the array */
    NDALLOC_ERROR_DEVICE = 5       /* the CPU cannot reach the memory, and its driver is missing or failed */
};
int ndalloc_error_code(void);

/* A sentence, such as "axis 1 is named twice". Valid until this thread fails again or exits. */
const char *ndalloc_error_message(void);

/* ---- Handlers -------------------------------------------------------------------------------- */

/* Where array data comes from. Laid out as NumPy's PyDataMem_Handler. */
typedef struct ndalloc_handler {
    char name[127];  /* NUL-terminated */
    uint8_t version; /* 1 */
    struct {
        void *ctx;
        void *(*malloc)(void *ctx, size_t size);
        void *(*calloc)(void *ctx, size_t count, size_t size);
        void *(*realloc)(void *ctx, void *block, size_t size);
        void (*free)(void *ctx, void *block, size_t size);
    } allocator;
} ndalloc_handler;

/* ndalloc's heap as a handler; it lives for ever. Blocks of 64 bytes or more are aligned to 64.
 * Its free ignores NULL and does not trust the size, as NumPy requires. */
const ndalloc_handler *ndalloc_default_handler(void);

/* A counted reference to a handler. The buffers and scopes that use it hold references of their own. */
typedef struct ndalloc_handler_ref ndalloc_handler_ref;

/* Copies *handler, whose malloc, calloc and free must work on any thread; realloc may be NULL. Once the
 * last reference is gone, on_unused(ctx) is called, unless it is NULL. */
ndalloc_handler_ref *ndalloc_handler_new(const ndalloc_handler *handler, void (*on_unused)(void *ctx));

/* Gives up a reference. Ignores NULL. */
void ndalloc_handler_release(ndalloc_handler_ref *handler);

/* Starts a scope in which this thread's new buffers use the handler, or the default one for NULL.
 * Cannot fail. To end the scope, pass the result to ndalloc_handler_leave, once. Scopes nest. */
ndalloc_handler_ref *ndalloc_handler_enter(const ndalloc_handler_ref *handler);
void ndalloc_handler_leave(ndalloc_handler_ref *outer);

/* Clears and copies memory that the CPU cannot touch. Each function must work on any thread, finish its
 * work before it returns, and return 0 for success. size is never 0. The directions are cudaMemcpyKind's. */
enum { NDALLOC_COPY_TO_DEVICE = 1, NDALLOC_COPY_TO_HOST = 2, NDALLOC_COPY_ON_DEVICE = 3 };
typedef struct ndalloc_driver {
    void *ctx;
    int (*zero)(void *ctx, void *data, size_t size);
    int (*copy)(void *ctx, void *to, const void *from, size_t size, int direction);
} ndalloc_driver;

/* A handler with the same memory, whose buffers are on a device. device_type is DLPack's number: kDLCPU,
 * kDLExtDev, kDLOneAPI, or one of CUDA's or ROCm's. If the CPU cannot reach the device, only the handler's
 * malloc and free are called, and a copy of *driver does the rest; if driver is NULL, that fails. The driver
 * is not used after the handler's on_unused. */
ndalloc_handler_ref *ndalloc_handler_on_device(const ndalloc_handler_ref *handler, int device_type,
                                               int device_id, const ndalloc_driver *driver);

/* ---- Separate heaps -----------------------------------------------------------------------------
 *
 * A separate heap has its own limit and figures, and one call frees it with all its blocks. Any thread
 * may use it. Where a function takes a heap, only ndalloc_heap_destroy accepts NULL. */
typedef struct ndalloc_heap ndalloc_heap;

/* A heap that takes its pages from ndalloc's main heap, so they count against that heap's limit too.
 * limit: a cap on the new heap's live plus cached memory, or SIZE_MAX for none. */
ndalloc_heap *ndalloc_heap_new(size_t limit);

/* A heap whose blocks all lie in the caller's memory, which must be 64 KiB or more and outlast the heap.
 * ndalloc makes no system call on that memory and keeps no metadata in it. Only calloc and realloc touch
 * it, so it may be a device's. In a forked child, every allocation from this heap fails. */
ndalloc_heap *ndalloc_heap_new_in(void *memory, size_t size);

/* Frees the heap and all its blocks. The time depends on the heap's size, not on the number of blocks. No
 * other call on the heap may be under way, and no buffer or scope may still use its handler. */
void ndalloc_heap_destroy(ndalloc_heap *heap);

/* These work and fail like the functions under "Blocks". A block must go back to the heap that allocated
 * it. Freeing or resizing it through another heap, ndalloc_free or ndalloc_realloc stops the program with
 * a message. */
void *ndalloc_heap_malloc(ndalloc_heap *heap, size_t size);
void *ndalloc_heap_calloc(ndalloc_heap *heap, size_t count, size_t size);
void *ndalloc_heap_realloc(ndalloc_heap *heap, void *block, size_t size);
void *ndalloc_heap_aligned_alloc(ndalloc_heap *heap, size_t align, size_t size);
void *ndalloc_heap_aligned_realloc(ndalloc_heap *heap, void *block, size_t align, size_t size);
void ndalloc_heap_free(ndalloc_heap *heap, void *block);
size_t ndalloc_heap_usable_size(const ndalloc_heap *heap, const void *block);

/* Like the functions under "Figures" and "Settings", for this heap alone. */
void ndalloc_heap_get_stats(const ndalloc_heap *heap, ndalloc_stats *out, size_t sizeof_out);
void ndalloc_heap_reset_peak(ndalloc_heap *heap);
size_t ndalloc_heap_trim(ndalloc_heap *heap);
void ndalloc_heap_set_limit(ndalloc_heap *heap, size_t bytes);

/* A handler like the default one that allocates from the heap, and is valid as long as the heap is. Its ctx
 * is the heap, so an on_unused passed to ndalloc_handler_new can destroy the heap after its last buffer. */
const ndalloc_handler *ndalloc_heap_handler(ndalloc_heap *heap);

/* ---- Buffers ------------------------------------------------------------------------------------
 *
 * A reference-counted n-dimensional array, whose type, shape and strides never change. Each function
 * that returns one gives a reference to release. Ordering accesses to the elements is the caller's
 * job. Where ndim is 0, the pointer to the shape may be NULL. */
typedef struct ndalloc_buffer ndalloc_buffer;

#define NDALLOC_MAX_DIMS 64

/* Element types, by their names in NumPy and ml_dtypes, in the machine's byte order. Compilers differ on
 * the size of a long double, so its element always has 16 bytes, and a complex one 32. A shorter value lies
 * at the start. */
enum {
    NDALLOC_BOOL = 0,
    NDALLOC_INT8 = 1, NDALLOC_INT16 = 2, NDALLOC_INT32 = 3, NDALLOC_INT64 = 4,
    NDALLOC_UINT8 = 5, NDALLOC_UINT16 = 6, NDALLOC_UINT32 = 7, NDALLOC_UINT64 = 8,
    NDALLOC_FLOAT16 = 9, NDALLOC_FLOAT32 = 10, NDALLOC_FLOAT64 = 11, NDALLOC_LONGDOUBLE = 12,
    NDALLOC_COMPLEX64 = 13, NDALLOC_COMPLEX128 = 14, NDALLOC_CLONGDOUBLE = 15,
    NDALLOC_BFLOAT16 = 16, NDALLOC_FLOAT8_E3M4 = 17, NDALLOC_FLOAT8_E4M3 = 18,
    NDALLOC_FLOAT8_E4M3B11FNUZ = 19, NDALLOC_FLOAT8_E4M3FN = 20, NDALLOC_FLOAT8_E4M3FNUZ = 21,
    NDALLOC_FLOAT8_E5M2 = 22, NDALLOC_FLOAT8_E5M2FNUZ = 23, NDALLOC_FLOAT8_E8M0FNU = 24
};

/* The bytes in one element; 0 if dtype is no type. */
size_t ndalloc_dtype_size(int dtype);

#define NDALLOC_BUFFER_READ_ONLY 1u    /* the elements must not be written */
#define NDALLOC_BUFFER_C_ORDER 2u      /* no gaps, and the last index varies fastest */
#define NDALLOC_BUFFER_F_ORDER 4u      /* no gaps, and the first index varies fastest */
#define NDALLOC_BUFFER_SHARED 8u       /* another reference, a view or an export holds the data */
#define NDALLOC_BUFFER_ZEROED 16u      /* for ndalloc_buffer_new: set the elements to zero */
#define NDALLOC_BUFFER_NOT_ON_HOST 32u /* the data is on a device that the CPU cannot read or write */

/* A writable buffer in C order, from this thread's handler, with its elements not set, or zero. With
 * the default handler, a small one is a single block. */
ndalloc_buffer *ndalloc_buffer_empty(int dtype, size_t ndim, const size_t *shape);
ndalloc_buffer *ndalloc_buffer_zeros(int dtype, size_t ndim, const size_t *shape);

/* The same, with options. handler: NULL for this thread's. align: a power of two, or 0; the call fails if
 * the handler's memory is less aligned. flags: NDALLOC_BUFFER_ZEROED, NDALLOC_BUFFER_F_ORDER. */
ndalloc_buffer *ndalloc_buffer_new(int dtype, size_t ndim, const size_t *shape,
                                   const ndalloc_handler_ref *handler, size_t align, uint32_t flags);

/* A 0-d buffer with a copy of *value. It is a single block, whatever the thread's handler. Here and
 * below, value points to a whole element, of ndalloc_dtype_size(dtype) bytes. */
ndalloc_buffer *ndalloc_buffer_scalar(int dtype, const void *value);

/* A read-only 0-d view of *value, kept in *room: nothing is allocated, and it need not be released.
 * Both must stay in place and unchanged until its last use, and until all other references, views and
 * exports of it are released. */
typedef struct ndalloc_scalar_room {
    uint64_t opaque[8];
} ndalloc_scalar_room;
ndalloc_buffer *ndalloc_buffer_view_scalar(ndalloc_scalar_room *room, int dtype, const void *value);

/* A buffer over the caller's memory. data: the element whose indices are all 0. strides: in bytes, or
 * NULL for C order. flags: NDALLOC_BUFFER_READ_ONLY. The thread that releases the last reference calls
 * deleter(context), unless deleter is NULL. */
ndalloc_buffer *ndalloc_buffer_wrap(void *data, int dtype, size_t ndim, const size_t *shape,
                                    const ptrdiff_t *strides, uint32_t flags,
                                    void (*deleter)(void *context), void *context);

/* A writable copy in C order, from this thread's handler. Either side may be on a device with a driver. */
ndalloc_buffer *ndalloc_buffer_copy(const ndalloc_buffer *buffer);

/* Adds a reference and returns it, or gives one up. Both ignore NULL. */
ndalloc_buffer *ndalloc_buffer_retain(const ndalloc_buffer *buffer);
void ndalloc_buffer_release(ndalloc_buffer *buffer);

/* The description. Pointers last as long as the buffer. For NULL these give NULL or 0, and dtype -1. */
void *ndalloc_buffer_data(const ndalloc_buffer *buffer); /* the element whose indices are all 0 */
int ndalloc_buffer_dtype(const ndalloc_buffer *buffer);
size_t ndalloc_buffer_ndim(const ndalloc_buffer *buffer);
const size_t *ndalloc_buffer_shape(const ndalloc_buffer *buffer);
const ptrdiff_t *ndalloc_buffer_strides(const ndalloc_buffer *buffer); /* in bytes */
size_t ndalloc_buffer_len(const ndalloc_buffer *buffer);               /* the number of elements */
uint32_t ndalloc_buffer_flags(const ndalloc_buffer *buffer);           /* later versions may add some */
int ndalloc_buffer_device_type(const ndalloc_buffer *buffer);          /* DLPack's number: 1 is the CPU */
int ndalloc_buffer_device_id(const ndalloc_buffer *buffer);

/* ---- Views --------------------------------------------------------------------------------------
 *
 * A view is a buffer that shares another's data and keeps it alive. These never copy. A view of a
 * read-only buffer is read-only. */

/* Axis i of the view is axis axes[i] of the buffer, or a new one of length 1 for NDALLOC_NEW_AXIS.
 * Axes that are left out must have length 1. */
#define NDALLOC_NEW_AXIS SIZE_MAX
ndalloc_buffer *ndalloc_buffer_permute(const ndalloc_buffer *buffer, size_t ndim, const size_t *axes);

/* The axes in reverse order. */
ndalloc_buffer *ndalloc_buffer_transpose(const ndalloc_buffer *buffer);

/* Python's start:stop:step. Negative positions count from the end, and a range is cut to fit. */
typedef struct ndalloc_slice {
    ptrdiff_t start, stop, step;
} ndalloc_slice;
#define NDALLOC_OPEN PTRDIFF_MIN  /* as start or stop: left out */
#define NDALLOC_INDEX PTRDIFF_MIN /* as step: take position start alone, and drop the axis */

/* Applies one slice to each of the first count axes. The other axes are kept whole. */
ndalloc_buffer *ndalloc_buffer_slice(const ndalloc_buffer *buffer, size_t count,
                                     const ndalloc_slice *slices);

/* A read-only view that repeats the elements to fill the shape, by NumPy's rules. */
ndalloc_buffer *ndalloc_buffer_broadcast(const ndalloc_buffer *buffer, size_t ndim, const size_t *shape);

/* The same elements, counted in C order, in another shape. One length may be NDALLOC_INFER. Fails with
 * NDALLOC_ERROR_NEEDS_COPY only if no strides can express it. */
#define NDALLOC_INFER SIZE_MAX
ndalloc_buffer *ndalloc_buffer_reshape(const ndalloc_buffer *buffer, size_t ndim, const size_t *shape);

/* The same bytes as another type. If the size of an element changes, so does the length of the last axis,
 * which must be contiguous. No other type can be viewed as bool, and bools viewed as another are read-only. */
ndalloc_buffer *ndalloc_buffer_view_as(const ndalloc_buffer *buffer, int dtype);

/* The whole buffer, marked as being on this device. Nothing moves. It fails for NDALLOC_BUFFER_NOT_ON_HOST. */
ndalloc_buffer *ndalloc_buffer_with_device(const ndalloc_buffer *buffer, int device_type, int device_id);

/* The whole buffer, read-only. */
ndalloc_buffer *ndalloc_buffer_read_only(const ndalloc_buffer *buffer);

/* ---- DLPack -------------------------------------------------------------------------------------
 *
 * Neither direction copies. Include dlpack.h, before or after this header, to see inside a tensor. */
struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* The tensor holds a reference until its deleter is called, on any thread. DLPack has no long double,
 * and no stride that is a fraction of an element. */
struct DLManagedTensorVersioned *ndalloc_buffer_to_dlpack(const ndalloc_buffer *buffer);

/* Takes over a tensor, and keeps its device: check NDALLOC_BUFFER_NOT_ON_HOST before you read it. Releasing
 * the last reference calls its deleter. After a failure the tensor is still the caller's. */
ndalloc_buffer *ndalloc_buffer_from_dlpack(struct DLManagedTensorVersioned *tensor);

/* The form before DLPack 1.0, which cannot say that a tensor is read-only. So a read-only buffer
 * cannot be exported, and every import is read-only. */
struct DLManagedTensor *ndalloc_buffer_to_dlpack_legacy(const ndalloc_buffer *buffer);
ndalloc_buffer *ndalloc_buffer_from_dlpack_legacy(struct DLManagedTensor *tensor);

#ifdef __cplusplus
}
#endif

#endif
