//! Arrays made in code that Numba compiled, which never meet NumPy's handler.
//!
//! That code calls `NRT_MemInfo_alloc_aligned`, which `_linking.py` redirects to
//! [`allocate_array`]. Each record that we make names [`HEAP`] as its allocator. So Numba frees our
//! arrays through us and its own by itself, whenever they were made.
//!
//! The record's layout is private to Numba, so [`numba_allocator`] checks it first.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ndalloc::entry::{self, Native};
use pyo3::prelude::*;

use crate::limit;
use crate::profile::{self, Kind::Other};

/// Numba's `NRT_MemInfo`: the counted record of an array's data.
#[repr(C)]
#[derive(PartialEq)]
struct MemInfo {
    references: usize,
    destructor: *const c_void,
    destructor_context: *const c_void,
    data: *mut u8,
    size: usize,
    /// Its `free` is given the record's own address.
    allocator: *const Allocator,
}

impl MemInfo {
    fn new(data: *mut u8, size: usize, allocator: *const Allocator) -> Self {
        Self {
            references: 1,
            destructor: ptr::null(),
            destructor_context: ptr::null(),
            data,
            size,
            allocator,
        }
    }
}

/// Numba's `NRT_ExternalAllocator`, from its public `nrt_external.h`.
#[repr(C)]
struct Allocator {
    malloc: unsafe extern "C" fn(size: usize, context: *mut c_void) -> *mut u8,
    realloc: unsafe extern "C" fn(block: *mut u8, size: usize, context: *mut c_void) -> *mut u8,
    free: unsafe extern "C" fn(block: *mut u8, context: *mut c_void),
    context: *mut c_void,
}

// SAFETY: the only shared one is `HEAP`, which is never written to and has no context.
unsafe impl Sync for Allocator {}

/// Numba's `NRT_api_functions`, from the same header.
#[repr(C)]
struct Api {
    _allocate: *const c_void,
    allocate_external: unsafe extern "C" fn(size: usize, *const Allocator) -> *mut MemInfo,
    _manage_memory: *const c_void,
    _acquire: *const c_void,
    release: unsafe extern "C" fn(*mut MemInfo),
    data: unsafe extern "C" fn(*mut MemInfo) -> *mut u8,
}

type AllocateArray = unsafe extern "C" fn(size: usize, align: c_uint) -> *mut MemInfo;

/// The data is aligned as NumPy's arrays are, and the record fits in the gap before it.
const ALIGN: usize = entry::array_align(usize::MAX);
const _: () = assert!(size_of::<MemInfo>() <= ALIGN);

/// NumPy's large arrays start on a page boundary, so ours do too. If a loop wrote slightly further
/// into a page than it read, it would stall on 4K aliasing: the processor matches loads to stores
/// by their offset in the page.
const PAGE: usize = 4096;
/// From this size, the page of padding adds at most a sixteenth.
const LARGE: usize = 16 * PAGE;

static HEAP: Allocator = Allocator {
    malloc,
    realloc,
    free,
    context: ptr::null_mut(),
};

/// Numba's own function, set before ours is handed out.
static STOCK: OnceLock<AllocateArray> = OnceLock::new();

/// Compiled code calls us for good, so after `uninstall()` we pass its calls on to Numba. Either
/// way gives a valid array, so `Relaxed` is enough.
pub(super) static INSTALLED: AtomicBool = AtomicBool::new(false);

/// Compiled code calls this on any thread, without the GIL. Inside `prange` it would ignore a refusal.
unsafe extern "C" fn allocate_array(size: usize, align: c_uint) -> *mut MemInfo {
    if !(INSTALLED.load(Relaxed) && align.is_power_of_two()) {
        // SAFETY: this is Numba's own function, and it gets the arguments that were meant for it.
        return STOCK
            .get()
            .map_or(ptr::null_mut(), |stock| unsafe { stock(size, align) });
    }
    let align = ALIGN.max(align as usize);
    let gap = if size < LARGE { align } else { align.max(PAGE) };
    let whole = size.saturating_add(gap);
    limit::note_caller();
    let grant = || limit::granted(whole, || entry::allocate::<Native>(whole, align));
    let block = profile::allocate(Other, whole, grant);
    let record = block.cast::<MemInfo>();
    if !block.is_null() {
        // SAFETY: the block is aligned for the record, and has room for it in the gap.
        unsafe { record.write(MemInfo::new(block.add(gap), size, &HEAP)) };
    }
    record
}

// Numba itself calls only `free`, but an extension can take the allocator from a record and use it.
extern "C" fn malloc(size: usize, _: *mut c_void) -> *mut u8 {
    limit::granted(size, || entry::allocate::<Native>(size, ALIGN))
}

unsafe extern "C" fn realloc(block: *mut u8, size: usize, context: *mut c_void) -> *mut u8 {
    if block.is_null() {
        return malloc(size, context);
    }
    // SAFETY: the caller passes a live block that this allocator made.
    let reallocate = || unsafe { entry::reallocate::<Native>(block, size, ALIGN) };
    profile::resize(Other, block, size, || limit::granted(size, reallocate))
}

unsafe extern "C" fn free(block: *mut u8, _: *mut c_void) {
    // SAFETY: the caller gives up a block that this allocator made.
    profile::free(Other, block, || unsafe { entry::free::<Native>(block) });
}

/// Has Numba make and release two records, and compares them with what we would have made.
///
/// # Safety
/// These are Numba's table and function.
unsafe fn layout_matches(api: &Api, stock: AllocateArray) -> bool {
    const SIZE: usize = 200;

    /// Lends its room as the one block of an allocator, and notes what comes back.
    #[repr(C, align(64))]
    struct Probe {
        room: [u8; 1024],
        freed: *mut u8,
    }
    extern "C" fn lend(size: usize, probe: *mut c_void) -> *mut u8 {
        if size == size_of::<MemInfo>() + SIZE {
            probe.cast()
        } else {
            ptr::null_mut()
        }
    }
    unsafe extern "C" fn note(block: *mut u8, probe: *mut c_void) {
        // SAFETY: the context is the probe below, which outlives the record.
        unsafe { (*probe.cast::<Probe>()).freed = block };
    }

    let mut probe = Probe {
        room: [0; 1024],
        freed: ptr::null_mut(),
    };
    let room = (&raw mut probe).cast::<u8>();
    let lender = Allocator {
        malloc: lend,
        free: note,
        context: room.cast(),
        ..HEAP
    };
    // SAFETY: each record is read only before it is released. It lies in front of `SIZE` bytes of
    // data, so reading a `MemInfo` stays inside the block even if Numba's record is shorter.
    let fits = |record: *mut MemInfo, allocator| unsafe {
        !record.is_null() && {
            let same = *record == MemInfo::new((api.data)(record), SIZE, allocator);
            (api.release)(record);
            same
        }
    };
    // SAFETY: `api` and `stock` are Numba's, as this function requires, and `lender` outlives the
    // record that names it.
    unsafe {
        fits((api.allocate_external)(SIZE, &lender), &raw const lender)
            && probe.freed == room
            && fits(stock(SIZE, 32), ptr::null())
    }
}

/// The address of our function, or `None` if it does not suit this Numba.
///
/// The arguments are the addresses of `NRT_get_api` and `NRT_MemInfo_alloc_aligned`.
#[pyfunction]
pub(crate) fn numba_allocator(get_api: usize, stock: usize) -> Option<usize> {
    // SAFETY: `_linking.py` takes the addresses from Numba's table of its own functions, and the API
    // is static.
    let stock = unsafe {
        let get_api: unsafe extern "C" fn() -> &'static Api = std::mem::transmute(get_api);
        let stock: AllocateArray = std::mem::transmute(stock);
        layout_matches(get_api(), stock).then_some(stock)?
    };
    STOCK.get_or_init(|| stock);
    Some(allocate_array as AllocateArray as usize)
}
