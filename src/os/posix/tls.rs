//! Each thread's slot in TLS, and the callback at thread exit.
//!
//! `thread_local!` will not do: macOS frees a thread's variables before it runs our destructor, which needs
//! the slot. So the slot is the value of a pthread key, and is freed by that same destructor. Reading a
//! key costs about as much there as reading a thread-local variable.

use super::keeping_errno;
use crate::os::fatal;
use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicUsize};

type AtExit = unsafe extern "C" fn(*mut c_void);

/// Each thread's data, in a block from the C library's `calloc`. All zeros is a valid new `Local`.
#[repr(C)]
pub(crate) struct Local {
    /// Room for the slot.
    pub(crate) slot: Cell<[usize; 8]>,
    at_exit: Cell<Option<(AtExit, *mut c_void)>>,
    number: Cell<i32>,
}

/// The pthread key plus one, or 0 until it is created. Creating it is `Release`, and pairs with the
/// `Acquire` of each use.
static KEY: AtomicUsize = AtomicUsize::new(0);

/// The key's value once the thread's `Local` has been destroyed.
const EXITED: usize = 1;

static AT_EXIT: OnceLock<AtExit> = OnceLock::new();

#[inline(always)]
fn value() -> *mut c_void {
    let key = KEY.load(Acquire).checked_sub(1);
    // SAFETY: the key is never deleted.
    key.map_or(ptr::null_mut(), |key| unsafe {
        libc::pthread_getspecific(key as _)
    })
}

#[inline(always)]
fn existing() -> Option<&'static Local> {
    let value = value();
    // SAFETY: a value that is neither null nor `EXITED` points to this thread's `Local`.
    (value.addr() > EXITED).then(|| unsafe { &*value.cast() })
}

/// The calling thread's `Local`, which lasts until the thread exits. If it is new, `slot` is called
/// to initialise its slot.
#[inline(always)]
pub(crate) fn local(slot: impl FnOnce(*mut [usize; 8])) -> &'static Local {
    existing().unwrap_or_else(|| {
        let has_exited = value().addr() == EXITED;
        let local = create();
        slot(local.slot.as_ptr());
        // The thread is exiting, and may be in its last round of destructors, after which nothing
        // would release a cache. So mark the new slot as exited at once.
        if let Some(at_exit) = AT_EXIT.get().filter(|_| has_exited) {
            // SAFETY: it is the calling thread's slot, which is what that function takes.
            unsafe { at_exit(local.slot.as_ptr().cast()) };
        }
        local
    })
}

#[cold]
#[inline(never)]
fn create() -> &'static Local {
    // SAFETY: each call is given a place for its result, or a key that exists. Zeros are a valid `Local`.
    keeping_errno(|| unsafe {
        let mut key = 0;
        if KEY.load(Acquire) == 0
            && libc::pthread_key_create(&mut key, Some(destroy)) == 0
            && (KEY.compare_exchange(0, key as usize + 1, AcqRel, Acquire)).is_err()
        {
            libc::pthread_key_delete(key);
        }
        let local = libc::calloc(1, size_of::<Local>());
        let set = |key| libc::pthread_setspecific(key as _, local) == 0;
        if local.is_null() || !KEY.load(Acquire).checked_sub(1).is_some_and(set) {
            fatal(format_args!("the system has no thread-local storage left"));
        }
        &*local.cast()
    })
}

/// The key's destructor. If a later destructor allocates, it gets a new `Local`, and the C library
/// calls this again.
unsafe extern "C" fn destroy(local: *mut c_void) {
    let key = (KEY.load(Acquire) - 1) as _;
    // SAFETY: unless `local` is `EXITED`, it is the exiting thread's `Local`, which the key points
    // to until it is freed. `ExitKey::set` requires that `at_exit` accept `value`.
    unsafe {
        if local.addr() != EXITED {
            libc::pthread_setspecific(key, local);
            if let Some((at_exit, value)) = (*local.cast::<Local>()).at_exit.take() {
                at_exit(value);
            }
            libc::free(local);
        }
        // FreeBSD prints a warning about a value that is left after the last round.
        let mark = if cfg!(target_os = "freebsd") {
            0
        } else {
            EXITED
        };
        libc::pthread_setspecific(key, ptr::without_provenance(mark));
    }
}

/// A negative id that no other live thread has. Threads that have no slot all get -1.
pub(super) fn thread_number() -> i32 {
    // It guards no other memory.
    static NEXT: AtomicU32 = AtomicU32::new(0);
    existing().map_or(-1, |local| {
        if local.number.get() == 0 {
            local
                .number
                .set(-2 - (NEXT.fetch_add(1, Relaxed) % (1 << 30)) as i32);
        }
        local.number.get()
    })
}

/// A pointer per thread, which is handed to a function when the thread exits.
#[derive(Clone, Copy)]
pub(crate) struct ExitKey(AtExit);

impl ExitKey {
    pub(crate) fn new(at_exit: AtExit) -> Option<Self> {
        Some(Self(*AT_EXIT.get_or_init(|| at_exit)))
    }

    pub(crate) fn get(self) -> *mut c_void {
        let set = existing().and_then(|local| local.at_exit.get());
        set.map_or(ptr::null_mut(), |(_, value)| value)
    }

    /// # Safety
    /// The thread has used its slot. The key's function may be called with `value` when it exits.
    pub(crate) unsafe fn set(self, value: *const c_void) {
        existing().inspect(|local| local.at_exit.set(Some((self.0, value.cast_mut()))));
    }
}

/// Defines `own_slot()`, which gives the calling thread's `$type`.
macro_rules! thread_slot {
    ($type:ty = $new:expr, $anchor:path) => {
        #[inline(always)]
        fn own_slot() -> *const $type {
            const { assert!(size_of::<$type>() <= size_of::<[usize; 8]>()) };
            // SAFETY: `room` is word-aligned, large enough by the assertion above, and not yet in
            // use.
            let make = |room: *mut [usize; 8]| unsafe { room.cast::<$type>().write($new) };
            $crate::os::thread_local_block(make).slot.as_ptr().cast()
        }
    };
}
pub(crate) use thread_slot;
