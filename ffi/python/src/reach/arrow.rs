//! Arrow's default memory pool, and so pandas' strings and Parquet.
//!
//! Arrow's C++ code keeps pointers to that pool in many places, so we cannot swap in another.
//! Instead we give the pool a copy of its vtable, in which the methods that allocate, free and
//! count are ours. Each passes blocks that are not ours on to the original method.
//!
//! The order of the vtable is read from `ProxyMemoryPool`, whose methods are exported under names
//! that also spell out their parameters.
//!
//! A method that returns a `Status` takes a hidden pointer to it as its first argument, and returns
//! that pointer. This is the x86-64 convention, so we link on no other architecture.

use std::ffi::{CStr, c_void};
use std::mem::{transmute, transmute_copy};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicPtr, Ordering::*};
use std::{ptr, slice};

use ndalloc::entry::{self, Native};

use crate::limit;
use crate::os::{Loaded, symbol_size};
use crate::profile::{self, Kind::Other};

/// An `arrow::MemoryPool`.
type Pool = *mut c_void;
/// An `arrow::Status`: null for success, or else an error that it owns.
type Status = *mut c_void;
type Count = unsafe extern "C" fn(Pool) -> i64;

/// The pool's own methods.
struct Stock {
    allocate: unsafe extern "C" fn(*mut Status, Pool, i64, i64, *mut *mut u8) -> *mut Status,
    reallocate: unsafe extern "C" fn(*mut Status, Pool, i64, i64, i64, *mut *mut u8) -> *mut Status,
    free: unsafe extern "C" fn(Pool, *mut u8, i64, i64),
    release_unused: unsafe extern "C" fn(Pool),
    bytes_allocated: Count,
    max_memory: Count,
    total_bytes_allocated: Count,
    num_allocations: Count,
}

/// Set before the pool is given our vtable.
static STOCK: OnceLock<Stock> = OnceLock::new();

/// Whether new blocks come from our heap. Either answer gives a valid block, so `Relaxed` is enough.
pub(super) static INSTALLED: AtomicBool = AtomicBool::new(false);

// Our share of the pool's figures, in requested bytes. They guard no other memory.
static BYTES: AtomicI64 = AtomicI64::new(0);
static TOTAL_BYTES: AtomicI64 = AtomicI64::new(0);
static ALLOCATIONS: AtomicI64 = AtomicI64::new(0);
/// The most that both allocators have held together.
static PEAK: AtomicI64 = AtomicI64::new(0);

/// Whether our heap should serve a request. Empty and invalid ones go to Arrow, which has its own
/// answers to them.
fn is_for_us(size: i64, align: i64) -> bool {
    INSTALLED.load(Relaxed) && size > 0 && align > 0 && align.cast_unsigned().is_power_of_two()
}

/// Many of Arrow's kernels abort or hang when they are refused.
fn granted(size: usize, attempt: impl FnMut() -> *mut u8) -> *mut u8 {
    limit::note_caller();
    limit::granted(size, attempt)
}

/// Finishes a request that we served: writes `block` and the status, and counts `growth` bytes.
///
/// # Safety
/// `status`, `pool` and `out` are as Arrow passed them.
unsafe fn answer(
    status: *mut Status,
    pool: Pool,
    size: i64,
    growth: i64,
    block: *mut u8,
    out: *mut *mut u8,
) -> *mut Status {
    // SAFETY: `status` and `out` are writable, and the pool is the one that `STOCK` is of.
    unsafe {
        if block.is_null() {
            // Only Arrow can build its error `Status`. So ask it for an alignment that no address
            // has, which must fail.
            return (STOCK.wait().allocate)(status, pool, size, 1 << 62, &mut ptr::null_mut());
        }
        BYTES.fetch_add(growth, Relaxed);
        if growth > 0 {
            TOTAL_BYTES.fetch_add(growth, Relaxed);
            ALLOCATIONS.fetch_add(1, Relaxed);
            note_peak(pool);
        }
        out.write(block);
        status.write(ptr::null_mut());
    }
    status
}

/// # Safety
/// `pool` is the one that we linked.
unsafe fn note_peak(pool: Pool) {
    // SAFETY: `pool` is the one that we linked, as this function requires.
    let bytes = unsafe { bytes_allocated(pool) };
    if bytes > PEAK.load(Relaxed) {
        PEAK.fetch_max(bytes, Relaxed);
    }
}

unsafe extern "C" fn allocate(
    status: *mut Status,
    pool: Pool,
    size: i64,
    align: i64,
    out: *mut *mut u8,
) -> *mut Status {
    // SAFETY: Arrow calls this through the linked pool's vtable, with a writable `status` and
    // `out`. The original method takes the same arguments.
    unsafe {
        if is_for_us(size, align) {
            let bytes = size as usize;
            let attempt = || entry::allocate::<Native>(bytes, align as usize);
            let block = profile::allocate(Other, bytes, || granted(bytes, attempt));
            return answer(status, pool, size, size, block, out);
        }
        (STOCK.wait().allocate)(status, pool, size, align, out);
        note_peak(pool);
    }
    status
}

unsafe extern "C" fn reallocate(
    status: *mut Status,
    pool: Pool,
    old_size: i64,
    size: i64,
    align: i64,
    out: *mut *mut u8,
) -> *mut Status {
    // SAFETY: Arrow calls this through the linked pool's vtable, so `out` holds a live block of
    // `old_size` bytes from this pool. We free it only after the new block has its contents.
    unsafe {
        let old = out.read();
        match (entry::owns(old), is_for_us(size, align)) {
            (true, true) => {
                let bytes = size as usize;
                let attempt = || entry::reallocate::<Native>(old, bytes, align as usize);
                let block = profile::resize(Other, old, bytes, || granted(bytes, attempt));
                answer(status, pool, size, size - old_size, block, out);
            }
            (false, false) => {
                (STOCK.wait().reallocate)(status, pool, old_size, size, align, out);
                note_peak(pool);
            }
            // The block changes allocators.
            _ => {
                let mut new = ptr::null_mut();
                if allocate(status, pool, size, align, &mut new)
                    .read()
                    .is_null()
                {
                    new.copy_from_nonoverlapping(old, size.min(old_size) as usize);
                    free(pool, old, old_size, align);
                    out.write(new);
                }
            }
        }
    }
    status
}

unsafe extern "C" fn free(pool: Pool, block: *mut u8, size: i64, align: i64) {
    // SAFETY: Arrow gives up a block of this pool. We never link a pool that already allocates from
    // our heap, so any block of the heap's came from our `allocate`.
    unsafe {
        if entry::owns(block) {
            profile::free(Other, block, || entry::free::<Native>(block));
            BYTES.fetch_sub(size, Relaxed);
        } else {
            (STOCK.wait().free)(pool, block, size, align);
        }
    }
}

unsafe extern "C" fn release_unused(pool: Pool) {
    // SAFETY: Arrow calls this through the linked pool's vtable, so `pool` is the object that the
    // original method belongs to.
    unsafe { (STOCK.wait().release_unused)(pool) };
    if ALLOCATIONS.load(Relaxed) > 0 {
        ndalloc::trim();
    }
}

unsafe extern "C" fn bytes_allocated(pool: Pool) -> i64 {
    // SAFETY: Arrow calls this through the linked pool's vtable, so `pool` is the object that the
    // original method belongs to.
    BYTES.load(Relaxed) + unsafe { (STOCK.wait().bytes_allocated)(pool) }
}

unsafe extern "C" fn max_memory(pool: Pool) -> i64 {
    // SAFETY: Arrow calls this through the linked pool's vtable, so `pool` is the object that the
    // original method belongs to.
    unsafe { (STOCK.wait().max_memory)(pool) }.max(PEAK.load(Relaxed))
}

unsafe extern "C" fn total_bytes_allocated(pool: Pool) -> i64 {
    // SAFETY: Arrow calls this through the linked pool's vtable, so `pool` is the object that the
    // original method belongs to.
    TOTAL_BYTES.load(Relaxed) + unsafe { (STOCK.wait().total_bytes_allocated)(pool) }
}

unsafe extern "C" fn num_allocations(pool: Pool) -> i64 {
    // SAFETY: Arrow calls this through the linked pool's vtable, so `pool` is the object that the
    // original method belongs to.
    ALLOCATIONS.load(Relaxed) + unsafe { (STOCK.wait().num_allocations)(pool) }
}

/// The words of a vtable before the address that objects point to: the offset to top, and the RTTI
/// pointer.
const PREFIX: usize = 2;
/// The prefix, two destructors, the methods of `Stock`, `PrintStats` and `backend_name`. A longer
/// vtable has a method that we do not know, and which might be given one of our blocks.
const LONGEST_VTABLE: usize = PREFIX + 12;

/// Puts `ours` in a vtable's `slot`, and returns the method that was there.
///
/// # Safety
/// `F` is the type of a pointer to that method.
unsafe fn replace<F>(slot: &mut usize, ours: F) -> F {
    // SAFETY: `F` is a function pointer, so it is one word, and is this method's type.
    unsafe { transmute_copy(&std::mem::replace(slot, transmute_copy(&ours))) }
}

/// Takes over the default pool, or gives None. `module` is the file of `pyarrow.lib`.
///
/// # Safety
/// No other thread is linking, and the pool's blocks are not the heap's already.
pub(super) unsafe fn link(module: &Path) -> Option<()> {
    cfg!(target_arch = "x86_64").then_some(())?;
    let library = Loaded::at(module)?;
    let proxy = library.symbol(c"_ZTVN5arrow15ProxyMemoryPoolE")?;
    let length = symbol_size(proxy)? / size_of::<usize>();
    (length <= LONGEST_VTABLE).then_some(())?;
    let default_pool = library.symbol(c"_ZN5arrow19default_memory_poolEv")?;
    // SAFETY: `default_memory_pool` returns a pool that lasts until the process exits. Its first
    // word points into its vtable, which is as long as the proxy's, because both classes only
    // override methods of `MemoryPool`.
    let (pool, pointer, proxy, mut vtable) = unsafe {
        let pool = transmute::<usize, extern "C" fn() -> Pool>(default_pool)();
        let pointer = AtomicPtr::<usize>::from_ptr(pool.cast());
        let vtable = slice::from_raw_parts(pointer.load(Relaxed).sub(PREFIX), length);
        let proxy = slice::from_raw_parts(proxy as *const usize, length);
        (pool, pointer, proxy, vtable.to_vec())
    };
    let place = |name: &CStr| {
        let method = library.symbol(name)?;
        proxy.iter().position(|&word| word == method)
    };
    let allocates = place(c"_ZN5arrow15ProxyMemoryPool8AllocateEllPPh")?;
    let reallocates = place(c"_ZN5arrow15ProxyMemoryPool10ReallocateElllPPh")?;
    let frees = place(c"_ZN5arrow15ProxyMemoryPool4FreeEPhll")?;
    // In older releases the proxy inherits this one, which is declared right after `Free`.
    let releases = place(c"_ZN5arrow15ProxyMemoryPool13ReleaseUnusedEv").unwrap_or(frees + 1);
    let bytes = place(c"_ZNK5arrow15ProxyMemoryPool15bytes_allocatedEv")?;
    let peak = place(c"_ZNK5arrow15ProxyMemoryPool10max_memoryEv")?;
    let total = place(c"_ZNK5arrow15ProxyMemoryPool21total_bytes_allocatedEv")?;
    let count = place(c"_ZNK5arrow15ProxyMemoryPool15num_allocationsEv")?;
    // SAFETY: each field's type has the parameters that the method's mangled name spells out.
    let stock = unsafe {
        Stock {
            allocate: replace(&mut vtable[allocates], allocate as _),
            reallocate: replace(&mut vtable[reallocates], reallocate as _),
            free: replace(&mut vtable[frees], free as _),
            release_unused: replace(vtable.get_mut(releases)?, release_unused as _),
            bytes_allocated: replace(&mut vtable[bytes], bytes_allocated as _),
            max_memory: replace(&mut vtable[peak], max_memory as _),
            total_bytes_allocated: replace(&mut vtable[total], total_bytes_allocated as _),
            num_allocations: replace(&mut vtable[count], num_allocations as _),
        }
    };
    STOCK.set(stock).ok()?;
    // One store changes every method at once. Release, so that the table is written before it.
    pointer.store(vtable.leak()[PREFIX..].as_mut_ptr(), Release);
    // SAFETY: this is the pool's own method, called on that pool. We call it because the pool's
    // cache would never be used again.
    unsafe { (STOCK.wait().release_unused)(pool) };
    Some(())
}
