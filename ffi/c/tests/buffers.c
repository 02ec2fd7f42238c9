/* Handlers, buffers, views and DLPack, as C sees them. The arithmetic of views is tested in Rust. */
#include "check.h"
#include <dlpack/dlpack.h>
#include <ndalloc.h>

#ifndef DLPACK_MAJOR_VERSION
/* The system's dlpack.h is from before 1.0, which added this. */
struct DLManagedTensorVersioned {
    struct {
        uint32_t major, minor;
    } version;
    void *manager_ctx;
    void (*deleter)(struct DLManagedTensorVersioned *);
    uint64_t flags;
    DLTensor dl_tensor;
};
#endif

#define DIMS(...) COUNT(((size_t[]){__VA_ARGS__})), (size_t[]){__VA_ARGS__}
#define FAILS(call, code, words)                                                                   \
    CHECK(!(call) && ndalloc_error_code() == NDALLOC_ERROR_##code && strstr(ndalloc_error_message(), words))

static size_t live_bytes(void) {
    ndalloc_stats stats;
    ndalloc_get_stats(&stats, sizeof stats);
    return stats.live_bytes;
}

static int32_t numbers[6] = {0, 1, 2, 3, 4, 5};
static void count_call(void *calls) { ++*(int *)calls; }

/* The numbers as two rows of three. `deleted` counts calls of the deleter. */
static ndalloc_buffer *matrix(int *deleted) {
    return ndalloc_buffer_wrap(numbers, NDALLOC_INT32, DIMS(2, 3), NULL, 0, deleted ? count_call : NULL, deleted);
}

/* Releases the buffer, and tells whether it was as in "2x3: 0 1 2 3 4 5". */
static bool was(ndalloc_buffer *buffer, const char *expected) {
    char text[100], *end = text;
    ndalloc_buffer *copy = ndalloc_buffer_copy(buffer);
    for (size_t axis = 0; axis < ndalloc_buffer_ndim(buffer); axis++)
        end += sprintf(end, axis ? "x%zu" : "%zu", ndalloc_buffer_shape(buffer)[axis]);
    end += sprintf(end, ":");
    for (size_t i = 0; i < ndalloc_buffer_len(copy); i++)
        end += sprintf(end, " %d", ((int32_t *)ndalloc_buffer_data(copy))[i]);
    ndalloc_buffer_release(copy);
    ndalloc_buffer_release(buffer);
    return !strcmp(text, expected);
}

static void new_buffers_are_as_asked(void) {
    for (int dtype = NDALLOC_BOOL; dtype <= NDALLOC_FLOAT8_E8M0FNU; dtype++) {
        size_t size = ndalloc_dtype_size(dtype);
        ndalloc_buffer *dirty = ndalloc_buffer_empty(dtype, DIMS(8, 9));
        memset(ndalloc_buffer_data(dirty), 1, 72 * size);
        ndalloc_buffer_release(dirty);
        ndalloc_buffer *zeros = ndalloc_buffer_zeros(dtype, DIMS(8, 9));
        CHECK(is_filled(ndalloc_buffer_data(zeros), 0, 72 * size) && is_aligned(ndalloc_buffer_data(zeros), 64));
        CHECK(ndalloc_buffer_dtype(zeros) == dtype && ndalloc_buffer_strides(zeros)[0] == 9 * (ptrdiff_t)size);
        CHECK(ndalloc_buffer_flags(zeros) == NDALLOC_BUFFER_C_ORDER && ndalloc_buffer_retain(zeros) == zeros);
        CHECK(ndalloc_buffer_flags(zeros) & NDALLOC_BUFFER_SHARED);
        ndalloc_buffer_release(zeros);
        ndalloc_buffer_release(zeros);
    }
    uint32_t flags = NDALLOC_BUFFER_ZEROED | NDALLOC_BUFFER_F_ORDER;
    ndalloc_buffer *chosen = ndalloc_buffer_new(NDALLOC_INT32, DIMS(2, 2), NULL, 4096, flags);
    CHECK(ndalloc_buffer_flags(chosen) == NDALLOC_BUFFER_F_ORDER && is_aligned(ndalloc_buffer_data(chosen), 4096));
    CHECK(was(chosen, "2x2: 0 0 0 0") && was(ndalloc_buffer_zeros(NDALLOC_INT32, 0, NULL), ": 0"));
    CHECK(live_bytes() == 0);
}

static void scalars_take_one_block_or_none(void) {
    long double value[32 / sizeof(long double)] = {1.5L, -2};
    ndalloc_scalar_room room;
    ndalloc_buffer *view = ndalloc_buffer_view_scalar(&room, NDALLOC_CLONGDOUBLE, value);
    CHECK(ndalloc_buffer_data(view) == value && ndalloc_buffer_ndim(view) == 0 && live_bytes() == 0);
    CHECK(ndalloc_buffer_flags(view) & NDALLOC_BUFFER_READ_ONLY);
    ndalloc_buffer_release(view);

    long double *copy = ndalloc_buffer_data(ndalloc_buffer_scalar(NDALLOC_CLONGDOUBLE, value));
    CHECK(copy[0] == 1.5L && copy[1] == -2 && live_bytes() == ndalloc_usable_size(copy));
}

static void views_share_the_data_and_keep_it_alive(void) {
    int deleted = 0;
    ndalloc_buffer *m = matrix(&deleted);
    ndalloc_slice reversed[] = {{NDALLOC_OPEN, NDALLOC_OPEN, -1}, {-2, NDALLOC_OPEN, 1}}, row = {1, 0, NDALLOC_INDEX};
    CHECK(was(ndalloc_buffer_transpose(m), "3x2: 0 3 1 4 2 5"));
    CHECK(was(ndalloc_buffer_permute(m, DIMS(1, NDALLOC_NEW_AXIS, 0)), "3x1x2: 0 3 1 4 2 5"));
    CHECK(was(ndalloc_buffer_slice(m, 2, reversed), "2x2: 4 5 1 2") && was(ndalloc_buffer_slice(m, 1, &row), "3: 3 4 5"));
    CHECK(was(ndalloc_buffer_reshape(m, DIMS(NDALLOC_INFER, 2)), "3x2: 0 1 2 3 4 5"));
    CHECK(was(ndalloc_buffer_wrap(numbers + 5, NDALLOC_INT32, DIMS(3), (ptrdiff_t[]){-8}, 0, NULL, NULL), "3: 5 3 1"));

    ndalloc_buffer *floats = ndalloc_buffer_view_as(m, NDALLOC_BFLOAT16);
    CHECK(ndalloc_buffer_shape(floats)[1] == 6 && was(ndalloc_buffer_view_as(floats, NDALLOC_INT32), "2x3: 0 1 2 3 4 5"));
    ndalloc_buffer_release(floats);

    ndalloc_buffer *wide = ndalloc_buffer_broadcast(m, DIMS(2, 2, 3)), *frozen = ndalloc_buffer_read_only(m);
    CHECK(ndalloc_buffer_flags(wide) & ndalloc_buffer_flags(frozen) & NDALLOC_BUFFER_READ_ONLY);
    CHECK(ndalloc_buffer_data(wide) == numbers && ndalloc_buffer_data(frozen) == numbers);
    ndalloc_buffer_release(m);
    CHECK(was(wide, "2x2x3: 0 1 2 3 4 5 0 1 2 3 4 5") && deleted == 0);
    CHECK(was(frozen, "2x3: 0 1 2 3 4 5") && deleted == 1 && live_bytes() == 0);
}

static void *read_error_code(void *unused) {
    CHECK(ndalloc_error_code() == NDALLOC_ERROR_NONE && !*ndalloc_error_message());
    return unused;
}

static void failures_say_why_to_their_own_thread(void) {
    int deleted = 0;
    ndalloc_buffer *m = matrix(NULL);
    FAILS(ndalloc_buffer_empty(25, DIMS(1)), INVALID, "code 25");
    FAILS(ndalloc_buffer_scalar(-1, numbers), INVALID, "code -1");
    FAILS(ndalloc_buffer_scalar(NDALLOC_INT8, NULL), INVALID, "the value");
    FAILS(ndalloc_buffer_view_scalar(NULL, NDALLOC_INT8, numbers), INVALID, "the room");
    FAILS(ndalloc_buffer_empty(NDALLOC_INT8, 1, NULL), INVALID, "the shape");
    FAILS(ndalloc_buffer_empty(NDALLOC_INT8, SIZE_MAX, NULL), INVALID, "too many");
    FAILS(ndalloc_buffer_empty(NDALLOC_INT8, DIMS(2, SIZE_MAX)), INVALID, "18446744073709551615");
    FAILS(ndalloc_buffer_zeros(NDALLOC_INT8, DIMS((size_t)1 << 60)), NO_MEMORY, "1152921504606846976 bytes");
    FAILS(ndalloc_buffer_new(NDALLOC_INT8, DIMS(1), NULL, 24, 0), INVALID, "24");
    FAILS(ndalloc_buffer_new(NDALLOC_INT8, DIMS(1), NULL, 0, 0x100), INVALID, "0x100");
    FAILS(ndalloc_buffer_wrap(NULL, NDALLOC_INT8, DIMS(1), NULL, 0, count_call, &deleted), INVALID, "the data");
    FAILS(ndalloc_buffer_permute(m, DIMS(1, 1)), INVALID, "axis 1 is named twice");
    FAILS(ndalloc_buffer_slice(m, 1, &(ndalloc_slice){0, 1, 0}), INVALID, "step");
    FAILS(ndalloc_buffer_slice(m, NDALLOC_MAX_DIMS + 1, &(ndalloc_slice){0, 1, 1}), INVALID, "too many");
    FAILS(ndalloc_buffer_broadcast(m, DIMS(4, 3)), INVALID, "broadcast");
    FAILS(ndalloc_buffer_reshape(ndalloc_buffer_transpose(m), DIMS(6)), NEEDS_COPY, "copy");
    FAILS(ndalloc_buffer_view_as(m, NDALLOC_INT64), INVALID, "last axis");
    FAILS(ndalloc_buffer_transpose(NULL), INVALID, "the buffer");
    FAILS(ndalloc_buffer_from_dlpack(NULL), INVALID, "the tensor");
    FAILS(ndalloc_handler_new(NULL, NULL), INVALID, "the handler");
    FAILS(ndalloc_handler_new(&(ndalloc_handler){.version = 1, .allocator.ctx = &deleted}, count_call), INVALID, "malloc");
    CHECK(deleted == 0 && ndalloc_dtype_size(25) == 0 && ndalloc_buffer_dtype(NULL) == -1);
    CHECK(!ndalloc_buffer_retain(NULL) && !ndalloc_buffer_data(NULL) && ndalloc_buffer_len(NULL) == 0);
    CHECK(strstr(ndalloc_error_message(), "the buffer") == NULL); /* those are no failures */
    join_thread(start_thread(read_error_code, NULL));
}

struct tally {
    int blocks, unused;
};
static void *tally_calloc(void *tally, size_t count, size_t size) {
    ((struct tally *)tally)->blocks++;
    return calloc(count, size);
}
static void *tally_malloc(void *tally, size_t size) { return tally_calloc(tally, 1, size); }
static void tally_free(void *tally, void *block, size_t size) {
    ((struct tally *)tally)->blocks -= size == 12;
    free(block);
}
static void tally_unused(void *tally) { ((struct tally *)tally)->unused++; }

static ndalloc_handler_ref *tallying(struct tally *tally) {
    ndalloc_handler handler = {"tally", 1, {tally, tally_malloc, tally_calloc, NULL, tally_free}};
    return ndalloc_handler_new(&handler, tally_unused);
}

static ndalloc_buffer *twelve_bytes(const ndalloc_handler_ref *handler) {
    return ndalloc_buffer_new(NDALLOC_INT32, DIMS(3), handler, 0, 0);
}

static void *release_and_leave_a_scope_open(void *buffer) {
    static struct tally tally;
    ndalloc_buffer_release(buffer);
    CHECK(ndalloc_owns(ndalloc_buffer_data(twelve_bytes(NULL))));
    ndalloc_handler_ref *handler = tallying(&tally);
    ndalloc_handler_enter(handler);
    ndalloc_handler_release(handler);
    return &tally;
}

static void buffers_go_back_to_their_handlers_and_keep_them_alive(void) {
    struct tally a = {0, 0}, b = {0, 0};
    ndalloc_handler_ref *first = tallying(&a), *second = tallying(&b);
    ndalloc_handler_ref *heap = ndalloc_handler_new(ndalloc_default_handler(), NULL);
    ndalloc_handler_ref *outside = ndalloc_handler_enter(first), *between = ndalloc_handler_enter(second);
    ndalloc_buffer *inner = twelve_bytes(NULL), *chosen = twelve_bytes(first);
    CHECK(a.blocks == 1 && b.blocks == 1 && ndalloc_owns(ndalloc_buffer_data(twelve_bytes(heap))));
    ndalloc_handler_leave(between);
    ndalloc_buffer *outer = twelve_bytes(NULL);
    ndalloc_handler_release(first);
    ndalloc_handler_release(second);
    ndalloc_handler_release(heap);
    CHECK(a.blocks == 2 && b.unused == 0);

    struct tally *left_open = join_thread(start_thread(release_and_leave_a_scope_open, inner));
    CHECK(b.blocks == 0 && b.unused == 1 && left_open->unused == 1);
    ndalloc_buffer_release(chosen);
    ndalloc_buffer_release(outer);
    CHECK(a.blocks == 0 && a.unused == 0);
    ndalloc_handler_leave(outside);
    CHECK(a.unused == 1 && ndalloc_owns(ndalloc_buffer_data(twelve_bytes(NULL))));
}

static void exports_describe_the_buffer_and_keep_it_alive(void) {
    int deleted = 0;
    ndalloc_buffer *m = matrix(&deleted), *turned = ndalloc_buffer_transpose(m), *frozen = ndalloc_buffer_read_only(m);
    DLManagedTensor *legacy = ndalloc_buffer_to_dlpack_legacy(turned);
    DLTensor tensor = legacy->dl_tensor;
    CHECK(tensor.data == numbers && tensor.device.device_type == kDLCPU && tensor.ndim == 2);
    CHECK(tensor.dtype.code == kDLInt && tensor.dtype.bits == 32 && tensor.shape[0] == 3 && tensor.strides[1] == 3);
    struct DLManagedTensorVersioned *versioned = ndalloc_buffer_to_dlpack(frozen);
    CHECK(versioned->version.major == 1 && versioned->flags == 1 && versioned->dl_tensor.data == numbers);
    FAILS(ndalloc_buffer_to_dlpack_legacy(frozen), UNSUPPORTED, "read-only");

    ndalloc_buffer_release(m);
    ndalloc_buffer_release(turned);
    ndalloc_buffer_release(frozen);
    legacy->deleter(legacy);
    CHECK(deleted == 0 && was(ndalloc_buffer_from_dlpack(versioned), "2x3: 0 1 2 3 4 5"));
    CHECK(deleted == 1 && live_bytes() == 0);
}

static void count_deletion(DLManagedTensor *tensor) { count_call(tensor->manager_ctx); }

static void import_takes_the_tensor_only_on_success(void) {
    int deleted = 0;
    DLManagedTensor tensor = {{numbers, {kDLOpenCL, 0}, 1, {kDLInt, 32, 1}, (int64_t[]){3}, (int64_t[]){2}, 4},
                              &deleted, count_deletion};
    FAILS(ndalloc_buffer_from_dlpack_legacy(&tensor), UNSUPPORTED, "device");
    tensor.dl_tensor.device.device_type = kDLCPU;
    ndalloc_buffer *imported = ndalloc_buffer_from_dlpack_legacy(&tensor);
    CHECK(ndalloc_buffer_data(imported) == numbers + 1 && deleted == 0);
    CHECK(was(imported, "3: 1 3 5") && deleted == 1);
}

/* A device whose addresses lead nowhere. Its driver keeps the bytes in `shadow`. */
static char *device, shadow[MIB];
static int driver_code;

static int device_zero(void *unused, void *data, size_t size) {
    (void)unused;
    memset(shadow + ((char *)data - device), 0, size);
    return driver_code;
}

static int device_copy(void *unused, void *to, const void *from, size_t size, int direction) {
    (void)unused;
    memcpy(direction == NDALLOC_COPY_TO_HOST ? to : shadow + ((char *)to - device),
           direction == NDALLOC_COPY_TO_DEVICE ? from : shadow + ((const char *)from - device), size);
    return driver_code;
}

static void destroy_heap(void *heap) { ndalloc_heap_destroy(heap); }

static void a_heap_serves_memory_that_only_its_driver_touches(void) {
    device = forbidden_pages(sizeof shadow);
    memset(shadow, 1, sizeof shadow);
    ndalloc_heap *heap = ndalloc_heap_new_in(device, sizeof shadow);
    ndalloc_handler_ref *memory = ndalloc_handler_new(ndalloc_heap_handler(heap), destroy_heap);
    FAILS(ndalloc_handler_on_device(memory, kDLCUDA, 3, &(ndalloc_driver){NULL, device_zero, NULL}), INVALID, "copy");
    FAILS(ndalloc_handler_on_device(memory, kDLOpenCL, 0, NULL), UNSUPPORTED, "device type 4");
    ndalloc_handler_ref *gpu = ndalloc_handler_on_device(memory, kDLCUDA, 3, &(ndalloc_driver){NULL, device_zero, device_copy});
    ndalloc_handler_release(memory);
    CHECK(was(ndalloc_buffer_new(NDALLOC_INT32, DIMS(2), gpu, 0, NDALLOC_BUFFER_ZEROED), "2: 0 0"));

    ndalloc_buffer *m = matrix(NULL);
    ndalloc_handler_ref *outer = ndalloc_handler_enter(gpu);
    ndalloc_buffer *there = ndalloc_buffer_copy(m);
    ndalloc_handler_leave(outer);
    CHECK(ndalloc_buffer_device_type(there) == kDLCUDA && ndalloc_buffer_device_id(there) == 3);
    CHECK(ndalloc_buffer_flags(there) == (NDALLOC_BUFFER_C_ORDER | NDALLOC_BUFFER_NOT_ON_HOST));
    CHECK(was(ndalloc_buffer_transpose(there), "3x2: 0 3 1 4 2 5"));
    driver_code = 700;
    FAILS(ndalloc_buffer_copy(there), DEVICE, "code 700");
    FAILS(ndalloc_buffer_copy(ndalloc_buffer_with_device(m, kDLROCM, 0)), DEVICE, "device type 10");
}

RUN_TESTS(TEST(a_heap_serves_memory_that_only_its_driver_touches),
          TEST(new_buffers_are_as_asked), TEST(scalars_take_one_block_or_none),
          TEST(views_share_the_data_and_keep_it_alive), TEST(failures_say_why_to_their_own_thread),
          TEST(buffers_go_back_to_their_handlers_and_keep_them_alive),
          TEST(exports_describe_the_buffer_and_keep_it_alive), TEST(import_takes_the_tensor_only_on_success))
