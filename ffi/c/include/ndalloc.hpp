// ndalloc for the standard containers. For C++11 and later.
// SPDX-License-Identifier: MIT OR Apache-2.0
#ifndef NDALLOC_HPP
#define NDALLOC_HPP

#include <cstddef>
#include <cstdlib>
#include <new>
#include <type_traits>

#include "ndalloc.h"

namespace ndalloc {

// As in std::vector<double, ndalloc::allocator<double>>. It has no state, and serves over-aligned
// types. Failure throws std::bad_alloc, or aborts where exceptions are switched off.
template <class T> class allocator {
public:
    using value_type = T;
    using is_always_equal = std::true_type;
    using propagate_on_container_move_assignment = std::true_type;

    allocator() noexcept = default;
    template <class U> constexpr allocator(const allocator<U> &) noexcept {}

    T *allocate(std::size_t count) {
        if (count > SIZE_MAX / sizeof(T)) fail<std::bad_array_new_length>();
        const std::size_t size = count * sizeof(T);
        void *block = over_aligned() ? ndalloc_aligned_alloc(alignof(T), size) : ndalloc_malloc(size);
        if (!block) fail<std::bad_alloc>();
        return static_cast<T *>(block);
    }

    void deallocate(T *block, std::size_t count) noexcept {
        if (over_aligned()) {
            ndalloc_free(block);
        } else {
            ndalloc_free_sized(block, count * sizeof(T));
        }
    }

private:
    // A function, so that T may be incomplete where the container is declared.
    static constexpr bool over_aligned() { return alignof(T) > 16; }

    template <class Error> [[noreturn]] static void fail() {
#ifdef __cpp_exceptions
        throw Error();
#else
        std::abort();
#endif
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

} // namespace ndalloc

#endif
