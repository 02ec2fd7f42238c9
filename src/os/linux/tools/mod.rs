//! Support for Valgrind, the sanitizers and profilers, which watch a program through `malloc`. This
//! module detects them, and calls the C library's allocator.

mod frames;

use super::{find_variable, keeping_errno};
use frames::call_visibly;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What `malloc` aligns to, in a block of at least this size.
const MALLOC_ALIGN: usize = 2 * size_of::<usize>();

/// Whether [`is_present`] found Valgrind. We remember it because the program may change
/// `LD_PRELOAD`. It guards no other memory.
static IS_VALGRIND: AtomicBool = AtomicBool::new(false);

/// The C function of this name and type, if the process has it. The linker or the loader has looked it up
/// already, so this takes no lock and works before any constructor has run.
macro_rules! weak {
    ($name:literal as $type:ty) => {{
        #[allow(unused_mut, unused_assignments, reason = "it depends on the target")]
        let mut address: *const () = std::ptr::null();
        // SAFETY: this reads the symbol's entry in the GOT, which is null or the function's address.
        #[allow(unused_unsafe, reason = "the caller may be in an unsafe block")]
        unsafe {
            #[cfg(target_arch = "x86_64")]
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("mov {}, qword ptr [rip + ", $name, "@GOTPCREL]"),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags),
            );
            #[cfg(target_arch = "aarch64")]
            std::arch::asm!(
                concat!(".weak ", $name),
                concat!("adrp {0}, :got:", $name),
                concat!("ldr {0}, [{0}, :got_lo12:", $name, "]"),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags),
            );
            std::mem::transmute::<*const (), Option<$type>>(address)
        }
    }};
}
use weak;

/// Whether a tool has replaced `malloc` for the life of the process.
///
/// MemorySanitizer does not count: our code is not instrumented, so it would report what we write
/// as uninitialised.
pub(crate) fn is_present() -> bool {
    weak!("__asan_init" as extern "C" fn()).is_some()
        || weak!("__tsan_init" as extern "C" fn()).is_some()
        || weak!("__lsan_do_leak_check" as extern "C" fn()).is_some()
        || valgrind_replaces_malloc()
}

/// Valgrind always preloads `vgpreload_core`, and preloads a second library if its tool replaces
/// `malloc`. Callgrind and Cachegrind do not, so they profile the real heap.
fn valgrind_replaces_malloc() -> bool {
    let is_a_tools = |path: &[u8]| {
        let file = path.rsplit(|&byte| byte == b'/').next().unwrap_or(path);
        file.starts_with(b"vgpreload_") && !file.starts_with(b"vgpreload_core")
    };
    let found = find_variable(|name, value| {
        (name == b"LD_PRELOAD").then(|| value.split(|&byte| byte == b':').any(is_a_tools))
    });
    IS_VALGRIND.fetch_or(found == Some(true), Relaxed);
    found == Some(true)
}

/// The address of `malloc` according to `dlsym`. It takes the loader's locks.
#[cfg(all(feature = "track", feature = "internal"))]
pub(crate) fn linked_malloc() -> Option<usize> {
    Some(super::find_symbol(c"malloc")?.addr().get())
}

/// The address that our calls of `malloc` go to now. memray changes it while it is tracking.
#[inline]
pub(crate) fn current_malloc() -> usize {
    (libc::malloc as *const ()).addr()
}

/// A block of the C library's, or null. `align` is a power of two.
pub(crate) fn allocate(size: usize, align: usize, zeroed: bool) -> *mut u8 {
    // SAFETY: each function is given the arguments that C declares for it, and the block that is cleared
    // is new and `size` bytes long.
    keeping_errno(|| unsafe {
        if align <= MALLOC_ALIGN.min(size) {
            return match zeroed {
                true => call_visibly(libc::calloc as _, [size, 1, 0]),
                false => call_visibly(libc::malloc as _, [size, 0, 0]),
            };
        }
        let mut block: *mut u8 = ptr::null_mut();
        let place = (&raw mut block).expose_provenance();
        let align = align.max(size_of::<usize>());
        call_visibly(libc::posix_memalign as _, [place, align, size]);
        if zeroed && !block.is_null() {
            clear(block, size);
        }
        block
    })
}

/// Zeroes a block from `posix_memalign`, since there is no aligned `calloc`. Like `calloc`, it
/// leaves the pages of a large block untouched.
///
/// # Safety
/// The bytes lie in a block of the C library's, which is the caller's.
unsafe fn clear(block: *mut u8, size: usize) {
    /// A multiple of every page size.
    const UNIT: usize = 64 << 10;
    const LARGE: usize = 16 * UNIT;

    // SAFETY: the three parts make up the block, whose memory is private and anonymous.
    unsafe {
        // Valgrind does not know that dropped pages are zero.
        if size >= LARGE && !IS_VALGRIND.load(Relaxed) {
            let head = block.addr().wrapping_neg() % UNIT;
            let tail = (size - head) % UNIT;
            let middle = block.add(head);
            // An emulator may report success and drop nothing.
            middle.write_volatile(1);
            if libc::madvise(middle.cast(), size - head - tail, libc::MADV_DONTNEED) == 0
                && middle.read_volatile() == 0
            {
                block.write_bytes(0, head);
                return block.add(size - tail).write_bytes(0, tail);
            }
        }
        block.write_bytes(0, size);
    }
}

/// C's `realloc`, which keeps no more alignment than `malloc` gives.
///
/// # Safety
/// The caller gives up `block` unless this fails. `block` may be invalid only under a tool that
/// will report it.
pub(crate) unsafe fn reallocate(block: *mut u8, size: usize) -> *mut u8 {
    let arguments = [block.expose_provenance(), size.max(1), 0];
    // SAFETY: these are the arguments of `realloc`, and the caller gives up `block`. The size is
    // never 0, so null always means failure.
    keeping_errno(|| unsafe { call_visibly(libc::realloc as _, arguments) })
}

/// # Safety
/// The caller gives up `block`. It may be invalid only under a tool that will report it.
pub(crate) unsafe fn free(block: *mut u8) {
    // SAFETY: `free` takes one pointer, and the block is given up.
    keeping_errno(|| unsafe { call_visibly(libc::free as _, [block.expose_provenance(), 0, 0]) });
}

/// Valgrind and the sanitizers give the size that was asked for.
///
/// # Safety
/// The block is a live one of the C library's.
pub(crate) unsafe fn usable_size(block: *const u8) -> usize {
    // SAFETY: `block` is a live block of the C library's, as this function requires.
    unsafe { libc::malloc_usable_size(block.cast_mut().cast()) }
}

/// Zeroed memory that is never freed, and that no tool counts as the program's.
pub(crate) fn map_unseen(bytes: usize) -> Option<NonNull<u8>> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let address = keeping_errno(|| unsafe {
        libc::syscall(libc::SYS_mmap, 0_usize, bytes, access, flags, -1, 0_usize)
    });
    NonNull::new(ptr::with_exposed_provenance_mut(address as usize)).filter(|_| address != -1)
}

/// Tells a sanitizer of a release operation on `place`, which it cannot see in our uninstrumented
/// code. TSan records the ordering, and ASan reports it if `place` has been freed.
#[inline(always)]
pub(crate) fn note_release<T>(place: *const T) {
    #[cold]
    fn tell(place: *const c_void) {
        type Note = extern "C" fn(*const c_void);
        if let Some(note) = weak!("__tsan_release" as Note).or(weak!("__asan_store1" as Note)) {
            note(place);
        }
    }
    // Every sanitizer's runtime defines this symbol, so one test covers them all.
    if weak!("__sanitizer_get_ownership" as extern "C" fn()).is_some() {
        tell(place.cast());
    }
}

/// As [`note_release`], for the acquire that pairs with it.
#[inline(always)]
pub(crate) fn note_acquire<T>(place: *const T) {
    if let Some(acquire) = weak!("__tsan_acquire" as extern "C" fn(*const c_void)) {
        acquire(place.cast());
    }
}

/// The tool's allocator, for the preloaded library. That library defines `malloc` itself, so it
/// cannot reach the tool's by that name.
///
/// A sanitizer also exports each function as `__interceptor_*`, and Valgrind also replaces
/// `__libc_*`. We make tail calls, so that the tool sees the program as its caller.
#[cfg(feature = "malloc")]
pub(crate) mod behind {
    use super::MALLOC_ALIGN;
    use std::ptr::null_mut;

    type Unary = extern "C" fn(usize) -> *mut u8;
    type Binary = extern "C" fn(usize, usize) -> *mut u8;
    type Free = unsafe extern "C" fn(*mut u8);

    #[inline(always)]
    pub(crate) fn allocate(size: usize, align: usize, zeroed: bool) -> *mut u8 {
        let malloc = weak!("__interceptor_malloc" as Unary).or(weak!("__libc_malloc" as Unary));
        let calloc = weak!("__interceptor_calloc" as Binary).or(weak!("__libc_calloc" as Binary));
        let memalign =
            weak!("__interceptor_memalign" as Binary).or(weak!("__libc_memalign" as Binary));
        match (align <= MALLOC_ALIGN, zeroed, malloc, calloc, memalign) {
            (true, false, Some(malloc), ..) => malloc(size),
            (true, true, _, Some(calloc), _) => calloc(size, 1),
            (false, false, .., Some(memalign)) => memalign(align, size),
            (false, true, .., Some(memalign)) => {
                let block = memalign(align, size);
                if !block.is_null() {
                    // SAFETY: `block` is not null, so it is a new block of `size` bytes.
                    unsafe { block.write_bytes(0, size) };
                }
                block
            }
            _ => null_mut(),
        }
    }

    /// # Safety
    /// The caller gives up `block`. If it is invalid, the tool reports it.
    #[inline(always)]
    pub(crate) unsafe fn free(block: *mut u8) {
        if let Some(free) = weak!("__interceptor_free" as Free).or(weak!("__libc_free" as Free)) {
            // SAFETY: it is the tool's `free`, and the block is given up.
            unsafe { free(block) };
        }
    }
}
