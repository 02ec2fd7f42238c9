/* A very small array runtime. It finds ndalloc with dlopen, gives it a handler of its own for a while,
 * and does its indexing with views.
 *
 *     cc -Iffi/c/include ffi/c/examples/runtime.c -o runtime -ldl && ./runtime target/release/libndalloc.so
 */
#include <dlfcn.h>
#include <ndalloc.h>
#include <stdio.h>
#include <stdlib.h>

#define FUNCTIONS(F)                                                                               \
    F(abi_version) F(error_code) F(error_message) F(get_stats)                                     \
    F(handler_new) F(handler_release) F(handler_enter) F(handler_leave)                            \
    F(buffer_empty) F(buffer_view_scalar) F(buffer_copy) F(buffer_release)                         \
    F(buffer_data) F(buffer_ndim) F(buffer_shape) F(buffer_strides) F(buffer_len)                  \
    F(buffer_transpose) F(buffer_slice) F(buffer_broadcast) F(buffer_reshape)

/* nd.buffer_copy is ndalloc_buffer_copy, and so on, with the types that the header gives them. */
#define FIELD(name) __typeof__(ndalloc_##name) *name;
static struct {
    FUNCTIONS(FIELD)
} nd;

static void die(const char *why) {
    fprintf(stderr, "runtime: %s\n", why);
    exit(1);
}

static void load(const char *path) {
    void *library = dlopen(path, RTLD_NOW);
    if (!library) die(dlerror());
#define FIND(name)                                                                                 \
    if (!(*(void **)&nd.name = dlsym(library, "ndalloc_" #name))) die(dlerror());
    FUNCTIONS(FIND)
    if (nd.abi_version() < NDALLOC_ABI_VERSION) die("the library is older than its header");
}

/* Every value of the runtime is a buffer of doubles, held here until the end. */
static ndalloc_buffer *values[32];
static size_t value_count;

static ndalloc_buffer *keep(ndalloc_buffer *buffer) {
    if (!buffer) die(nd.error_message());
    if (value_count == sizeof values / sizeof *values) die("too many values");
    return values[value_count++] = buffer;
}

/* The element that comes at `position` in C order, whatever the strides. */
static double *element(const ndalloc_buffer *buffer, size_t position) {
    const size_t *shape = nd.buffer_shape(buffer);
    const ptrdiff_t *strides = nd.buffer_strides(buffer);
    char *address = nd.buffer_data(buffer);
    for (size_t axis = nd.buffer_ndim(buffer); axis-- > 0; position /= shape[axis])
        address += (ptrdiff_t)(position % shape[axis]) * strides[axis];
    return (double *)address;
}

static ndalloc_buffer *range(size_t len) {
    ndalloc_buffer *result = keep(nd.buffer_empty(NDALLOC_FLOAT64, 1, &len));
    for (size_t i = 0; i < len; i++) *element(result, i) = (double)i;
    return result;
}

/* `right` is broadcast to the shape of `left`. */
static ndalloc_buffer *add(const ndalloc_buffer *left, const ndalloc_buffer *right) {
    size_t ndim = nd.buffer_ndim(left);
    const size_t *shape = nd.buffer_shape(left);
    ndalloc_buffer *result = keep(nd.buffer_empty(NDALLOC_FLOAT64, ndim, shape));
    ndalloc_buffer *stretched = nd.buffer_broadcast(right, ndim, shape);
    if (!stretched) die(nd.error_message());
    for (size_t i = 0; i < nd.buffer_len(left); i++)
        *element(result, i) = *element(left, i) + *element(stretched, i);
    nd.buffer_release(stretched);
    return result;
}

static ndalloc_buffer *add_number(const ndalloc_buffer *left, double number) {
    ndalloc_scalar_room room;
    return add(left, nd.buffer_view_scalar(&room, NDALLOC_FLOAT64, &number));
}

/* A view if there can be one, and otherwise a copy, as in NumPy. */
static ndalloc_buffer *reshape(const ndalloc_buffer *buffer, size_t ndim, const size_t *shape) {
    ndalloc_buffer *view = nd.buffer_reshape(buffer, ndim, shape);
    if (!view && nd.error_code() == NDALLOC_ERROR_NEEDS_COPY)
        view = nd.buffer_reshape(keep(nd.buffer_copy(buffer)), ndim, shape);
    return keep(view);
}

static void print(const char *name, const ndalloc_buffer *buffer) {
    printf("%s =", name);
    for (size_t i = 0; i < nd.buffer_len(buffer); i++) printf(" %g", *element(buffer, i));
    printf("\n");
}

/* A handler that takes data from the C library, and counts the bytes. */
static void *counted_malloc(void *total, size_t size) {
    *(size_t *)total += size;
    return malloc(size);
}

static void *counted_calloc(void *total, size_t count, size_t size) {
    *(size_t *)total += count * size;
    return calloc(count, size);
}

static void counted_free(void *total, void *block, size_t size) {
    *(size_t *)total -= size;
    free(block);
}

static void report_unused(void *total) { printf("handler ends with %zu bytes\n", *(size_t *)total); }

int main(int argc, char **argv) {
    load(argc > 1 ? argv[1] : "libndalloc.so.1");
    ndalloc_buffer *m = reshape(range(6), 2, (size_t[]){2, NDALLOC_INFER});
    print("m + [0, 1, 2]", add(m, range(3)));
    ndalloc_slice last_row_reversed[] = {{-1, 0, NDALLOC_INDEX}, {NDALLOC_OPEN, NDALLOC_OPEN, -1}};
    print("m[-1, ::-1]", keep(nd.buffer_slice(m, 2, last_row_reversed)));

    size_t total = 0;
    ndalloc_handler counted = {"counted", 1, {&total, counted_malloc, counted_calloc, NULL, counted_free}};
    ndalloc_handler_ref *handler = nd.handler_new(&counted, report_unused);
    if (!handler) die(nd.error_message());
    ndalloc_handler_ref *outer = nd.handler_enter(handler);
    print("m.T.ravel() + 10", add_number(reshape(keep(nd.buffer_transpose(m)), 1, (size_t[]){6}), 10));
    nd.handler_leave(outer);
    nd.handler_release(handler);
    printf("handler holds %zu bytes\n", total);

    while (value_count > 0) nd.buffer_release(values[--value_count]);
    ndalloc_stats stats;
    nd.get_stats(&stats, sizeof stats);
    printf("heap ends with %zu bytes\n", stats.live_bytes);
    return 0;
}
