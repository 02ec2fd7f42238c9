//! Arrow's default memory pool, and so pandas' strings and Parquet.
//!
//! Arrow's C++ code keeps pointers to that one object in many places, so no second pool can take its
//! place. We give the object itself a copy of its vtable, in which the methods that allocate, free
//! and count are ours. Each passes on what is not the heap's.
//!
//! The order of the vtable is read from `ProxyMemoryPool`, whose methods are exported under names
//! that also spell out their parameters.
//!
//! A method that returns a `Status` takes its address first and returns it. That holds on x86-64,
//! so we link nowhere else.

use std::ffi::{CStr, c_void};
use std::mem::{transmute, transmute_copy};
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicPtr, Ordering::*};
use std::{ptr, slice};

use ndalloc::entry;

use super::account::ARROW;
use crate::os::{Loaded, symbol_size};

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

// Our share of the pool's figures, in the bytes that were asked for. They order nothing.
static BYTES: AtomicI64 = AtomicI64::new(0);
static TOTAL_BYTES: AtomicI64 = AtomicI64::new(0);
static ALLOCATIONS: AtomicI64 = AtomicI64::new(0);
/// The most that both allocators have held together.
static PEAK: AtomicI64 = AtomicI64::new(0);

/// Arrow has its own answers to no bytes, and to sizes and alignments that make no sense.
fn is_for_us(size: i64, align: i64) -> bool {
    ARROW.is_served() && size > 0 && align > 0 && align.cast_unsigned().is_power_of_two()
}

/// Ends a request of ours, which has given `block` and changed the bytes in use by `growth`.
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
            // Only Arrow can make its error. No address has this alignment, so the request fails.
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
    // SAFETY: the method takes that pool.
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
    // SAFETY: Arrow calls us as it would call its own method.
    unsafe {
        if is_for_us(size, align) {
            let block = ARROW.allocate(size as usize, align as usize);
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
    // SAFETY: Arrow calls us as it would call its own method, so `out` holds a live block of
    // `old_size` bytes from this pool. It is given up only once the new one is there.
    unsafe {
        let old = out.read();
        match (entry::owns(old), is_for_us(size, align)) {
            (true, true) => {
                let block = ARROW.reallocate(old, size as usize, align as usize);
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
    // SAFETY: Arrow gives up a block of this pool. We do not link a pool whose own blocks are the
    // heap's, so one that is the heap's came from us.
    unsafe {
        if ARROW.free(block) {
            BYTES.fetch_sub(size, Relaxed);
        } else {
            (STOCK.wait().free)(pool, block, size, align);
        }
    }
}

unsafe extern "C" fn release_unused(pool: Pool) {
    // SAFETY: Arrow calls us as it would call its own method.
    unsafe { (STOCK.wait().release_unused)(pool) };
    if ALLOCATIONS.load(Relaxed) > 0 {
        ndalloc::trim();
    }
}

unsafe extern "C" fn bytes_allocated(pool: Pool) -> i64 {
    // SAFETY: Arrow calls us as it would call its own method.
    BYTES.load(Relaxed) + unsafe { (STOCK.wait().bytes_allocated)(pool) }
}

unsafe extern "C" fn max_memory(pool: Pool) -> i64 {
    // SAFETY: Arrow calls us as it would call its own method.
    unsafe { (STOCK.wait().max_memory)(pool) }.max(PEAK.load(Relaxed))
}

unsafe extern "C" fn total_bytes_allocated(pool: Pool) -> i64 {
    // SAFETY: Arrow calls us as it would call its own method.
    TOTAL_BYTES.load(Relaxed) + unsafe { (STOCK.wait().total_bytes_allocated)(pool) }
}

unsafe extern "C" fn num_allocations(pool: Pool) -> i64 {
    // SAFETY: Arrow calls us as it would call its own method.
    ALLOCATIONS.load(Relaxed) + unsafe { (STOCK.wait().num_allocations)(pool) }
}

/// The words of a vtable in front of where an object points: an offset, and the type's description.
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
    // SAFETY: that function returns a pool that lasts until the process exits. Its first word points
    // into its vtable, which is as long as the proxy's, since both only override `MemoryPool`.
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
    // SAFETY: each field has the parameters that the method's name spells out.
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
    // SAFETY: it is the pool's own method. What the pool has cached would never be used again.
    unsafe { (STOCK.wait().release_unused)(pool) };
    Some(())
}
