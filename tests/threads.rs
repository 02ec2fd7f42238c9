//! Real threads on the process's heap.

mod common;

use common::Filled;
use std::cell::RefCell;
use std::sync::Mutex;
use std::thread;

/// Mostly small, as in programs, with every kind of block among them.
fn any_size(random: &mut fastrand::Rng) -> usize {
    let top = if random.u8(..64) == 0 { 23 } else { 13 };
    common::log_uniform(random, 1, 1 << top)
}

#[test]
fn contents_survive_threads_that_trade_resize_and_trim() {
    let market: Vec<Mutex<Option<Filled>>> = (0..512).map(|_| Mutex::default()).collect();
    let trade = |seed| {
        let random = &mut fastrand::Rng::with_seed(seed);
        for _ in 0..40_000 {
            let (size, align) = (any_size(random), 1 << random.u32(..=13).saturating_sub(6));
            let stall = &mut *market[random.usize(..market.len())].lock().unwrap();
            match (stall.as_mut(), random.u16(..1000)) {
                (_, 0) => _ = ndalloc::trim(),
                (Some(block), 1..300) => block.resize(size),
                (_, kind) => *stall = Some(Filled::new(size, align, kind % 4 == 0, random.u8(1..))),
            }
        }
    };
    for round in 0..3 {
        thread::scope(|scope| {
            for thread in 0..6 {
                scope.spawn(move || trade(round * 10 + thread));
            }
        });
    }
}

/// Gives a function that has `work` run when the calling thread exits: after ndalloc's own destructor, and
/// again until the C library gives up.
#[cfg(unix)]
fn late_destructor(work: fn()) -> impl Fn() + Copy + Send {
    static KEY: std::sync::OnceLock<libc::pthread_key_t> = std::sync::OnceLock::new();
    unsafe extern "C" fn at_exit(work: *mut libc::c_void) {
        // SAFETY: the value is the function that was given, and stays so.
        unsafe {
            std::mem::transmute::<*mut libc::c_void, fn()>(work)();
            libc::pthread_setspecific(*KEY.wait(), work);
        }
    }
    let mut key = 0;
    // SAFETY: `key` is valid for writes.
    let error = unsafe { libc::pthread_key_create(&mut key, Some(at_exit)) };
    assert_eq!(error, 0);
    KEY.set(key).unwrap();
    // SAFETY: `at_exit` expects this value.
    move || _ = unsafe { libc::pthread_setspecific(key, work as _) }
}

/// Gives a function that has `work` run when the calling thread exits, by a route that Rust does not use.
#[cfg(windows)]
fn late_destructor(work: fn()) -> impl Fn() + Copy + Send {
    use std::ffi::c_void;
    use windows_sys::Win32::System::Threading::{FlsAlloc, FlsSetValue};
    unsafe extern "system" fn at_exit(work: *const c_void) {
        // SAFETY: the value is the function that was given.
        (unsafe { std::mem::transmute::<*const c_void, fn()>(work) })();
    }
    // SAFETY: the key is never freed.
    let key = unsafe { FlsAlloc(Some(at_exit)) };
    // SAFETY: `at_exit` expects this value.
    move || _ = unsafe { FlsSetValue(key, work as _) }
}

#[test]
fn thousands_of_short_threads_allocate_in_their_destructors_and_leave_nothing() {
    struct Busy(Vec<Filled>);
    impl Drop for Busy {
        fn drop(&mut self) {
            self.0 = (1..20)
                .map(|size| Filled::new(size * size * 100, 8, true, 7))
                .collect();
        }
    }
    thread_local!(static BUSY: RefCell<Busy> = const { RefCell::new(Busy(Vec::new())) });

    common::alone(&[], || {
        let at_exit = late_destructor(|| drop(Busy(Vec::new())));
        let before = ndalloc::stats();
        for _ in 0..500 {
            let threads = [(); 6].map(|()| {
                thread::spawn(move || {
                    BUSY.with_borrow_mut(|busy| busy.0.push(Filled::new(100, 8, false, 1)));
                    at_exit();
                })
            });
            threads
                .into_iter()
                .for_each(|thread| thread.join().unwrap());
        }
        let after = ndalloc::stats();
        assert!(after.live_bytes <= before.live_bytes + 1024, "{after:?}");
        assert!(after.metadata_bytes < 2 * common::MIB, "{after:?}");
        assert!(after.cached_bytes < 16 * common::MIB, "{after:?}");
    });
}

#[test]
fn a_thread_that_only_frees_passes_the_blocks_on() {
    common::alone(&[], || {
        let (send, receive) = std::sync::mpsc::sync_channel::<Vec<Filled>>(2);
        let consumer = thread::spawn(move || receive.into_iter().for_each(drop));
        for _ in 0..1000 {
            let batch = (0..1000).map(|index| Filled::new(16 + index % 500, 8, false, 3));
            send.send(batch.collect()).unwrap();
        }
        drop(send);
        consumer.join().unwrap();
        assert!(ndalloc::stats().peak_live_bytes < 8 * common::MIB);
        assert!(ndalloc::stats().mapped_bytes <= 16 * common::MIB);
    });
}
