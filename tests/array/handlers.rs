use crate::{Calls, counting, message};
use ndalloc::array::{Buffer, DType, Handler, RawHandler};
use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::{panic, ptr, thread};

/// The calls that a handler has had, with their sizes.
#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<(&'static str, usize)>>>);

impl Log {
    fn push(&self, call: &'static str, size: usize) {
        self.0.lock().unwrap().push((call, size));
    }

    fn take(&self) -> Vec<(&'static str, usize)> {
        self.0.lock().unwrap().split_off(0)
    }

    fn handler(&self) -> Handler {
        Handler::new(Logged(self.clone()))
    }

    /// libc's functions. A block of 3 elements is misaligned, and one of 5 is refused.
    fn raw(&self) -> RawHandler {
        fn log(ctx: *mut c_void, call: &'static str, size: usize) -> usize {
            // SAFETY: the context is the test's log.
            unsafe { &*ctx.cast::<Log>() }.push(call, size);
            usize::from(size == 12)
        }
        extern "C" fn malloc(ctx: *mut c_void, size: usize) -> *mut c_void {
            log(ctx, "malloc", size);
            // SAFETY: any size will do.
            unsafe { libc::malloc(size) }
        }
        extern "C" fn calloc(ctx: *mut c_void, count: usize, size: usize) -> *mut c_void {
            let skew = log(ctx, "calloc", count * size);
            if count * size == 20 {
                ptr::null_mut()
            } else {
                // SAFETY: the block is longer by the skew.
                unsafe { libc::calloc(count * size + skew, 1).add(skew) }
            }
        }
        unsafe extern "C" fn free(ctx: *mut c_void, block: *mut c_void, size: usize) {
            // SAFETY: this undoes the skew of a block from libc.
            unsafe { libc::free(block.sub(log(ctx, "free", size))) }
        }
        let ctx = ptr::from_ref(self).cast_mut().cast();
        RawHandler {
            name: [0; 127],
            version: 1,
            ctx,
            malloc: Some(malloc),
            calloc: Some(calloc),
            realloc: None,
            free: Some(free),
        }
    }
}

struct Logged(Log);

// SAFETY: `System` does the work.
unsafe impl GlobalAlloc for Logged {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.push("alloc", layout.size());
        // SAFETY: `alloc` requires a layout whose size is not zero.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        self.0.push("dealloc", layout.size());
        // SAFETY: `dealloc` requires a block from `alloc`, which took it from `System`.
        unsafe { System.dealloc(block, layout) }
    }
}

impl Drop for Logged {
    fn drop(&mut self) {
        self.0.push("drop", 0);
    }
}

fn is_default(handler: &Handler) -> bool {
    format!("{handler:?}") == "Handler::DEFAULT"
}

#[test]
fn a_buffer_keeps_its_handler_and_is_freed_by_it_under_another_on_another_thread() {
    let (maker, other) = (Log::default(), Log::default());
    let buffer = Buffer::options()
        .handler(&maker.handler())
        .zeros(&[10], DType::Float64)
        .unwrap();
    assert_eq!(
        (buffer.data().addr() % 64, buffer.as_slice()),
        (0, Ok(&[0.0; 10][..]))
    );
    let view = buffer.transpose().unwrap();
    drop(buffer);
    assert_eq!(maker.take(), [("alloc", 80)]);
    let handler = other.handler();
    thread::spawn(move || handler.scope(|| drop(view)))
        .join()
        .unwrap();
    assert_eq!(maker.take(), [("dealloc", 80), ("drop", 0)]);
    assert_eq!(other.take(), [("drop", 0)]);
}

#[test]
fn scopes_nest_and_cover_only_their_thread() {
    let (outer, inner) = (Log::default(), Log::default());
    outer.handler().scope(|| {
        inner.handler().scope(|| counting(&[1]));
        Handler::DEFAULT.scope(|| counting(&[2]));
        thread::spawn(|| counting(&[3])).join().unwrap();
        Buffer::options()
            .handler(&Handler::DEFAULT)
            .zeros(&[4000], DType::Int32)
            .unwrap();
        Buffer::scalar(1.0).unwrap();
        counting(&[5]);
        assert!(!is_default(&Handler::current()));
    });
    counting(&[6]);
    assert_eq!(inner.take(), [("alloc", 4), ("dealloc", 4), ("drop", 0)]);
    assert_eq!(outer.take(), [("alloc", 20), ("dealloc", 20), ("drop", 0)]);
}

#[test]
fn a_panic_ends_the_scope() {
    let log = Log::default();
    assert!(
        panic::catch_unwind(|| log.handler().scope(|| panic::resume_unwind(Box::new(())))).is_err()
    );
    assert!(is_default(&Handler::current()));
    assert_eq!(log.take(), [("drop", 0)]);
}

#[test]
fn c_functions_get_exact_sizes_and_learn_when_they_are_unused() {
    let (log, unused) = (Log::default(), Calls::default());
    // SAFETY: the log outlives the handler.
    let handler = unsafe { Handler::from_raw(&log.raw(), unused.callback()) }.unwrap();
    let buffers = handler.scope(|| [counting(&[2]), Buffer::zeros(&[0], DType::Int32).unwrap()]);
    drop(handler);
    assert_eq!(
        (log.take(), unused.count()),
        (vec![("malloc", 8), ("calloc", 1)], 0)
    );
    drop(buffers);
    assert_eq!(
        (log.take(), unused.count()),
        (vec![("free", 8), ("free", 1)], 1)
    );
}

#[test]
fn a_refusal_or_a_misaligned_block_is_an_error_and_leaks_nothing() {
    let log = Log::default();
    // SAFETY: the log outlives the handler.
    let handler = unsafe { Handler::from_raw(&log.raw(), || ()) }.unwrap();
    let zeros = |len| {
        Buffer::options()
            .handler(&handler)
            .zeros(&[len], DType::Int32)
    };
    assert_error!(zeros(3), Misaligned { align: 4 });
    assert_error!(zeros(5), OutOfMemory { bytes: 20 });
    assert_eq!(log.take(), [("calloc", 12), ("free", 12), ("calloc", 20)]);
}

#[test]
fn an_incomplete_table_is_refused() {
    let (log, unused) = (Log::default(), Calls::default());
    // SAFETY: no handler comes of these.
    let refuse = |raw| message(unsafe { Handler::from_raw(&raw, unused.callback()) });
    assert_eq!(
        refuse(RawHandler {
            free: None,
            ..log.raw()
        }),
        "the pointer to the handler's free is null"
    );
    assert_eq!(
        refuse(RawHandler {
            version: 0,
            ..log.raw()
        }),
        "a handler's version must be at least 1, not 0"
    );
    assert_eq!(unused.count(), 0);
}

#[cfg(feature = "internal")]
#[test]
fn a_thread_that_ends_releases_the_handler_it_was_left_with() {
    let log = Log::default();
    let handler = log.handler();
    let thread = thread::spawn(move || {
        // SAFETY: the reference goes out and straight back.
        let handler = unsafe { Handler::from_ptr(handler.into_ptr()) };
        assert!(is_default(&handler.replace_current()));
        counting(&[1]);
    });
    thread.join().unwrap();
    assert_eq!(log.take(), [("alloc", 4), ("dealloc", 4), ("drop", 0)]);
}
