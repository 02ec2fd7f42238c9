use crate::common::{Filled, MIB, alone, eventually};
use crate::{CHECKED, allocate, churn, free, layout, while_threads_run};
use ndalloc::NdAlloc;
use ndalloc::track::{Allocation, Error, HeapProfile, Hook, HookGuard, add_hook};
use std::alloc::GlobalAlloc;
use std::cell::Cell;
use std::collections::HashMap;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
#[cfg(unix)]
use {crate::common::concurrent::fork, std::sync::atomic::AtomicBool};

/// An address and a size.
type Seen = Option<(usize, usize)>;

/// Calls a closure with the block that goes and the block that comes.
struct On<F>(F);

// SAFETY: the tests' closures use only their own atomics and locks.
unsafe impl<F: Fn(Seen, Seen) + Send + Sync + 'static> Hook for On<F> {
    fn allocated(&self, block: Allocation) {
        self.0(None, seen(block));
    }

    fn reallocated(&self, old: Allocation, new: Allocation) {
        self.0(seen(old), seen(new));
    }

    fn freed(&self, block: Allocation) {
        self.0(seen(block), None);
    }
}

fn seen(block: Allocation) -> Seen {
    assert!(block.usable_size >= block.size);
    Some((block.address, block.size))
}

fn on(hook: impl Fn(Seen, Seen) + Send + Sync + 'static) -> HookGuard {
    add_hook(On(hook)).unwrap()
}

thread_local! {
    /// The harness's own threads allocate too.
    static WATCHED: Cell<bool> = const { Cell::new(false) };
}

/// What a hook, which allocates, hears while this thread runs `body`.
fn events_of(body: impl FnOnce()) -> Vec<(Seen, Seen)> {
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = events.clone();
    let hook = on(move |old, new| {
        if WATCHED.get() {
            log.lock().unwrap().push((old, new));
        }
    });
    WATCHED.set(true);
    body();
    WATCHED.set(false);
    drop(hook);
    Arc::into_inner(events).unwrap().into_inner().unwrap()
}

#[test]
fn a_hook_hears_each_call_with_its_address_and_size() {
    alone(&[], || {
        // Within a class, between classes, to and among large blocks, and back.
        let sizes = [100, 101, 500, 50_000, 50_001, 9 * MIB, 8 * MIB, 70_000, 10];
        let mut blocks = sizes.map(|_| std::ptr::null_mut());
        churn(1, 1000);
        // SAFETY: each call has the block's size.
        let events = events_of(|| unsafe {
            blocks[0] = NdAlloc.alloc_zeroed(layout(sizes[0]));
            for step in 1..sizes.len() {
                let old = layout(sizes[step - 1]);
                blocks[step] = NdAlloc.realloc(blocks[step - 1], old, sizes[step]);
            }
            assert!(black_box(NdAlloc.realloc(blocks[8], layout(10), 1 << 60)).is_null());
            assert!(allocate(1 << 60).is_null());
            free(blocks[8], 10);
        });
        let mut states = vec![None];
        states.extend((blocks.iter().zip(sizes)).map(|(block, size)| Some((block.addr(), size))));
        states.push(None);
        let expected: Vec<_> = states.windows(2).map(|pair| (pair[0], pair[1])).collect();
        assert_eq!(events, expected);
    });
}

fn books_balance_across_threads() {
    let live = Arc::new(Mutex::new(HashMap::new()));
    let books = live.clone();
    let hook = on(move |old, new| {
        if WATCHED.get() {
            let mut books = books.lock().unwrap();
            if let Some((address, size)) = old {
                assert_eq!(books.remove(&address), Some(size));
            }
            if let Some((address, size)) = new {
                assert_eq!(books.insert(address, size), None);
            }
        }
    });
    let threads = [1, 2, 3].map(|seed| {
        thread::spawn(move || {
            WATCHED.set(true);
            churn(seed, 3000);
            allocate(77);
            WATCHED.set(false);
        })
    });
    threads.into_iter().for_each(|one| one.join().unwrap());
    drop(hook);
    assert!(live.lock().unwrap().values().eq(&[77; 3]));
}

#[test]
fn no_two_live_blocks_ever_seem_to_share_an_address() {
    alone(&[], books_balance_across_threads);
}

#[test]
fn hooks_a_profile_and_checked_mode_work_together() {
    alone(CHECKED, || {
        let profile = HeapProfile::with_interval(20_000).unwrap();
        books_balance_across_threads();
        let totals = profile.totals();
        assert!(
            totals.live_bytes < totals.allocated_bytes / 100,
            "{totals:?}"
        );
    });
}

#[test]
fn a_thread_with_a_warm_cache_is_heard_from_the_moment_a_hook_is_added() {
    alone(&[], || {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        static TURN: Barrier = Barrier::new(2);
        let worker = thread::spawn(|| {
            WATCHED.set(true);
            for _ in 0..3 {
                TURN.wait();
                (0..100).for_each(|_| drop(black_box(Box::new(0))));
                TURN.wait();
            }
        });
        let round = || _ = (TURN.wait(), TURN.wait());
        round();
        let hook = on(|_, _| _ = CALLS.fetch_add(WATCHED.get().into(), SeqCst));
        round();
        drop(hook);
        round();
        worker.join().unwrap();
        assert_eq!(CALLS.load(SeqCst), 200);
    });
}

#[test]
fn removal_waits_for_calls_in_progress_while_other_threads_allocate() {
    alone(&[], || {
        let work = |_| drop(black_box(Box::new(0)));
        while_threads_run(work, || {
            for _ in 0..100 {
                let counts = Arc::new([const { AtomicUsize::new(0) }; 2]);
                let ours = counts.clone();
                let hook = on(move |_, _| {
                    ours[0].fetch_add(1, SeqCst);
                    thread::yield_now();
                    ours[1].fetch_add(1, SeqCst);
                });
                while counts[0].load(SeqCst) == 0 {
                    thread::yield_now();
                }
                drop(hook);
                let [begun, ended] = Arc::into_inner(counts).expect("the hook was dropped");
                assert_eq!(begun.into_inner(), ended.into_inner());
            }
        });
    });
}

#[test]
fn a_hook_can_remove_itself() {
    alone(&[], || {
        let guard = Arc::new(Mutex::new(None));
        let own = guard.clone();
        let hook = on(move |_, _| {
            if WATCHED.get() {
                drop(own.lock().unwrap().take());
            }
        });
        *guard.lock().unwrap() = Some(hook);
        WATCHED.set(true);
        allocate(1);
        eventually("dropped", || Arc::strong_count(&guard) == 1);
    });
}

#[test]
fn the_seventeenth_hook_is_refused_until_one_is_removed() {
    alone(&[], || {
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let count = |_, _| _ = CALLS.fetch_add(WATCHED.get().into(), SeqCst);
        let mut hooks: Vec<_> = (0..16).map(|_| on(count)).collect();
        let error = add_hook(On(count)).unwrap_err();
        assert_eq!(error, Error::TooManyHooks);
        assert_eq!(error.to_string(), "there are 16 hooks already");
        drop(hooks.remove(5));
        hooks.push(on(count));
        WATCHED.set(true);
        allocate(1);
        assert_eq!(CALLS.load(SeqCst), 16);
    });
}

#[test]
fn a_hook_cannot_change_errno() {
    alone(&[], || {
        let set_errno = |code| errno::set_errno(errno::Errno(code));
        let _hook = on(move |_, _| set_errno(libc::EIO));
        set_errno(libc::EDOM);
        drop(black_box(Box::new(0)));
        assert_eq!(
            std::io::Error::last_os_error().raw_os_error(),
            Some(libc::EDOM)
        );
    });
}

#[test]
fn growing_by_small_steps_under_a_hook_moves_a_large_block_rarely() {
    alone(&[], || {
        let mut block = Filled::new(MIB, 8, false, 1);
        let events = events_of(|| (1..=256).for_each(|step| block.resize(MIB + step * 8192)));
        let moves = events
            .iter()
            .filter(|(old, new)| old.unwrap().0 != new.unwrap().0);
        assert_eq!(events.len(), 256);
        assert!(moves.count() <= 5);
    });
}

#[test]
#[cfg(unix)]
fn a_child_can_remove_a_hook_that_another_thread_was_in_at_the_fork() {
    alone(&[], || {
        static INSIDE: AtomicBool = AtomicBool::new(false);
        let mut hook = Some(on(|_, _| {
            if WATCHED.replace(false) {
                INSIDE.store(true, SeqCst);
                eventually("let go", || !INSIDE.load(SeqCst));
            }
        }));
        let stuck = thread::spawn(|| {
            WATCHED.set(true);
            allocate(1);
        });
        eventually("inside", || INSIDE.load(SeqCst));
        fork(|| drop(hook.take()), || ());
        INSIDE.store(false, SeqCst);
        stuck.join().unwrap();
    });
}

#[test]
#[cfg(unix)]
fn a_child_forked_while_a_hook_is_being_removed_is_rid_of_it() {
    alone(&[], || {
        static INSIDE: AtomicBool = AtomicBool::new(false);
        static CALLS: AtomicUsize = AtomicUsize::new(0);
        let hook = on(|_, _| {
            CALLS.fetch_add(1, SeqCst);
            if WATCHED.replace(false) {
                INSIDE.store(true, SeqCst);
                eventually("let go", || !INSIDE.load(SeqCst));
            }
        });
        let stuck = thread::spawn(|| {
            WATCHED.set(true);
            allocate(1);
        });
        eventually("inside", || INSIDE.load(SeqCst));
        let remover = thread::spawn(|| drop(hook));
        eventually("the removal begins", || {
            let calls = CALLS.load(SeqCst);
            allocate(1);
            CALLS.load(SeqCst) == calls
        });
        let child = || {
            // With a hook, a block is never resized by the heap itself, which would shrink it in place.
            let mut block = Filled::new(8 * MIB, 8, false, 1);
            let start = block.start();
            block.resize(3 * MIB);
            assert_eq!(block.start(), start);
            let _all_sixteen = [(); 16].map(|()| on(|_, _| ()));
        };
        fork(child, || ());
        INSIDE.store(false, SeqCst);
        [stuck, remover]
            .into_iter()
            .for_each(|one| one.join().unwrap());
    });
}
