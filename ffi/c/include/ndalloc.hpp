// ndalloc for C++11 and later: allocators, a memory resource, and handles that release what they hold.
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef NDALLOC_HPP
#define NDALLOC_HPP

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <new>
#include <type_traits>

#if (__cplusplus >= 201703L || (defined(_MSVC_LANG) && _MSVC_LANG >= 201703L)) && defined(__has_include)
#if __has_include(<memory_resource>)
#include <memory_resource>
#endif
#endif

#include "ndalloc.h"

namespace ndalloc {

namespace detail {

template <class Error> [[noreturn]] void fail() {
#ifdef __cpp_exceptions
    throw Error();
#else
    std::abort();
#endif
}

// A null heap is the main one. Every block has an alignment of 16.
inline void *allocate(ndalloc_heap *heap, std::size_t size, std::size_t align) {
    void *block = heap         ? ndalloc_heap_aligned_alloc(heap, align, size)
                  : align > 16 ? ndalloc_aligned_alloc(align, size)
                               : ndalloc_malloc(size);
    if (!block) fail<std::bad_alloc>();
    return block;
}

template <class T> T *allocate(ndalloc_heap *heap, std::size_t count, std::size_t align) {
    if (count > SIZE_MAX / sizeof(T)) fail<std::bad_array_new_length>();
    return static_cast<T *>(allocate(heap, count * sizeof(T), align));
}

inline void deallocate(ndalloc_heap *heap, void *block, std::size_t size, std::size_t align) noexcept {
    if (heap) {
        ndalloc_heap_free(heap, block);
    } else if (align > 16) {
        ndalloc_free(block);
    } else {
        ndalloc_free_sized(block, size);
    }
}

struct release {
    void operator()(ndalloc_heap *heap) const noexcept { ndalloc_heap_destroy(heap); }
    void operator()(ndalloc_handler_ref *handler) const noexcept { ndalloc_handler_release(handler); }
    void operator()(ndalloc_buffer *buffer) const noexcept { ndalloc_buffer_release(buffer); }
};

} // namespace detail

// ---- Handles. Each takes over the result of a C function, and is empty if that failed. ----

// As in ndalloc::heap heap(ndalloc_heap_new(1 << 20)). Its end frees all the heap's blocks.
using heap = std::unique_ptr<ndalloc_heap, detail::release>;

using handler = std::unique_ptr<ndalloc_handler_ref, detail::release>;

// A copy is another reference to the same data.
class buffer : public std::unique_ptr<ndalloc_buffer, detail::release> {
public:
    buffer() noexcept = default;
    explicit buffer(ndalloc_buffer *reference) noexcept : unique_ptr(reference) {}
    buffer(const buffer &other) noexcept : unique_ptr(ndalloc_buffer_retain(other.get())) {}
    buffer(buffer &&) noexcept = default;

    buffer &operator=(buffer other) noexcept {
        swap(other);
        return *this;
    }
};

// While it lives, this thread's new buffers use the handler.
class handler_scope {
public:
    explicit handler_scope(const ndalloc_handler_ref *inner) noexcept : outer_(ndalloc_handler_enter(inner)) {}
    handler_scope(const handler_scope &) = delete;
    handler_scope &operator=(const handler_scope &) = delete;
    ~handler_scope() { ndalloc_handler_leave(outer_); }

private:
    ndalloc_handler_ref *outer_;
};

// ---- Allocators. Failure throws std::bad_alloc, or aborts where exceptions are switched off. ----

// As in std::vector<double, ndalloc::allocator<double>>. It has no state, and serves over-aligned types.
template <class T> class allocator {
public:
    using value_type = T;
    using is_always_equal = std::true_type;
    using propagate_on_container_move_assignment = std::true_type;

    allocator() noexcept = default;
    template <class U> constexpr allocator(const allocator<U> &) noexcept {}

    T *allocate(std::size_t count) { return detail::allocate<T>(nullptr, count, alignof(T)); }

    void deallocate(T *block, std::size_t count) noexcept {
        detail::deallocate(nullptr, block, count * sizeof(T), alignof(T));
    }
};

template <class T, class U>
constexpr bool operator==(const allocator<T> &, const allocator<U> &) noexcept {
    return true;
}

template <class T, class U>
constexpr bool operator!=(const allocator<T> &, const allocator<U> &) noexcept {
    return false;
}

// Blocks from one heap, aligned to at least Align. The heap must outlive them; null is the main heap. As with
// std::pmr, a container keeps its heap when another is assigned to it.
template <class T, std::size_t Align = 1> class heap_allocator {
    static_assert(Align != 0 && (Align & (Align - 1)) == 0, "an alignment is a power of two");

public:
    using value_type = T;
    using propagate_on_container_swap = std::true_type;
    template <class U> struct rebind {
        using other = heap_allocator<U, Align>;
    };

    heap_allocator(ndalloc_heap *source = nullptr) noexcept : source_(source) {}
    template <class U> heap_allocator(const heap_allocator<U, Align> &other) noexcept : source_(other.source()) {}

    ndalloc_heap *source() const noexcept { return source_; }

    T *allocate(std::size_t count) { return detail::allocate<T>(source_, count, align()); }

    void deallocate(T *block, std::size_t count) noexcept {
        detail::deallocate(source_, block, count * sizeof(T), align());
    }

private:
    // A function, so that T may be incomplete where the container is declared.
    static constexpr std::size_t align() { return Align > alignof(T) ? Align : alignof(T); }

    ndalloc_heap *source_;
};

template <class T, class U, std::size_t Align>
bool operator==(const heap_allocator<T, Align> &a, const heap_allocator<U, Align> &b) noexcept {
    return a.source() == b.source();
}

template <class T, class U, std::size_t Align>
bool operator!=(const heap_allocator<T, Align> &a, const heap_allocator<U, Align> &b) noexcept {
    return !(a == b);
}

#ifdef __cpp_lib_memory_resource
// One heap for the containers of std::pmr. The heap must outlive them; null is the main heap.
class memory_resource final : public std::pmr::memory_resource {
public:
    explicit memory_resource(ndalloc_heap *source = nullptr) noexcept : source_(source) {}

private:
    void *do_allocate(std::size_t size, std::size_t align) override { return detail::allocate(source_, size, align); }

    void do_deallocate(void *block, std::size_t size, std::size_t align) override {
        detail::deallocate(source_, block, size, align);
    }

    bool do_is_equal(const std::pmr::memory_resource &other) const noexcept override { return this == &other; }

    ndalloc_heap *source_;
};
#endif

} // namespace ndalloc

#endif
