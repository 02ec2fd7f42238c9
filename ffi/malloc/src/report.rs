//! glibc's reporting functions, which would otherwise describe its own, idle heap.
//!
//! The whole heap is shown as one arena, with no bins and no separately mapped blocks.

use core::ffi::c_int;

unsafe extern "C" {
    static stderr: *mut libc::FILE;
}

/// The three figures that mean something here. Always: `held == used + free`.
struct Arena {
    held: usize,
    used: usize,
    free: usize,
}

impl Arena {
    fn now() -> Self {
        let stats = ndalloc::stats();
        let (used, free) = (stats.live_bytes, stats.cached_bytes);
        Self {
            held: used + free,
            used,
            free,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn mallinfo2() -> libc::mallinfo2 {
    let Arena { held, used, free } = Arena::now();
    libc::mallinfo2 {
        arena: held,
        uordblks: used,
        fordblks: free,
        keepcost: free,
        // SAFETY: every field is an integer.
        ..unsafe { core::mem::zeroed() }
    }
}

/// The figures wrap around at 2 GiB, as glibc's do.
#[unsafe(no_mangle)]
extern "C" fn mallinfo() -> libc::mallinfo {
    let Arena { held, used, free } = Arena::now();
    libc::mallinfo {
        arena: held as c_int,
        uordblks: used as c_int,
        fordblks: free as c_int,
        keepcost: free as c_int,
        // SAFETY: every field is an integer.
        ..unsafe { core::mem::zeroed() }
    }
}

#[unsafe(no_mangle)]
extern "C" fn malloc_stats() {
    let Arena { held, used, .. } = Arena::now();
    let format = c"Arena 0:
system bytes     = %1$10zu
in use bytes     = %2$10zu
Total (incl. mmap):
system bytes     = %1$10zu
in use bytes     = %2$10zu
max mmap regions =          0
max mmap bytes   =          0
";
    // SAFETY: the format takes two `size_t`, and `stderr` is the C library's stream.
    unsafe { libc::fprintf(stderr, format.as_ptr(), held, used) };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn malloc_info(options: c_int, stream: *mut libc::FILE) -> c_int {
    if options != 0 {
        // The manual page says -1 and `errno`; this is what glibc does.
        return libc::EINVAL;
    }
    let Arena { held, free, .. } = Arena::now();
    let mapped = ndalloc::stats().mapped_bytes;
    let format = cr#"<malloc version="1">
<total type="fast" count="0" size="0"/>
<total type="rest" count="0" size="%zu"/>
<total type="mmap" count="0" size="0"/>
<system type="current" size="%zu"/>
<aspace type="total" size="%zu"/>
</malloc>
"#;
    // SAFETY: the format takes three `size_t`, and the caller passes an open stream.
    unsafe { libc::fprintf(stream, format.as_ptr(), free, held, mapped) };
    0
}
