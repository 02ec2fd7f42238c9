//! Connects the [background thread](super::background) to the real heap and the real system.

use super::background::{Background, Environment};
use super::route::heap;
use super::thread::{ThreadSlot, with_cache};
use crate::backend::INTERRUPTIONS;
use crate::cache::Cache;
use crate::os::{self, Os, Privileges, System, spawn};
use crate::policy::{JOIN_TIMEOUT, JOIN_TIMEOUT_IN_A_CALL, LAST_THREAD_CHECK};
use crate::settings::Setting;
use crate::sync::{Counter, Futex, generation};
use std::cell::Cell;
use std::sync::OnceLock;
use std::time::Duration;

fn patience() -> Option<Duration> {
    Some(match ThreadSlot::is_interrupting_a_call() {
        true => JOIN_TIMEOUT_IN_A_CALL,
        false => JOIN_TIMEOUT,
    })
}

static BACKGROUND: Background = Background::new();

/// The pid of this process, and the generation in which it was read.
static PROCESS: [Counter; 2] = [Counter::new(), Counter::new()];

/// An upper bound on what sweeping the separate heaps could return.
pub(crate) static IN_SEPARATE_HEAPS: Counter = Counter::new();

/// Returns their idle memory, or all that is free, and says how many bytes it purged.
pub(crate) static SWEEP_SEPARATE_HEAPS: OnceLock<fn(everything: bool) -> usize> = OnceLock::new();

pub(super) fn sweep_separate_heaps(everything: bool) -> usize {
    (SWEEP_SEPARATE_HEAPS.get()).map_or(0, |sweep| sweep(everything))
}

/// False in a `vfork` child, which runs on its parent's memory.
pub(super) fn is_own_process() -> bool {
    PROCESS[0].get() == os::process_id()
}

/// Work of a higher layer that needs a thread on which it may allocate and take any lock.
#[cfg(feature = "track")]
pub(crate) struct Chore {
    /// The thread stays for as long as this is true.
    pub(crate) is_pending: fn() -> bool,
    /// The thread calls it each time that it wakes.
    pub(crate) run: fn(),
}

#[cfg(feature = "track")]
pub(crate) static CHORE: OnceLock<Chore> = OnceLock::new();

/// Has the next [`after_call`] start the thread, if there is a chore. Call it once the chore is pending.
#[cfg(feature = "track")]
pub(crate) fn want_for_chore() {
    if CHORE.get().is_some() {
        BACKGROUND.want();
    }
}

/// Starts it now, because this may be the program's last slow call. No lock may be held.
#[cfg(feature = "track")]
pub(crate) fn start_for_chore(slot: &ThreadSlot) {
    if CHORE.get().is_some() && !slot.is_in_a_call() {
        after_call(Some(slot));
    }
}

/// The process, as the calling thread sees it.
#[derive(Default)]
pub(super) struct Process<'a> {
    slot: Option<&'a ThreadSlot>,
    /// Set if the thread may hold a lock of the heap's, and so must not call it.
    is_interrupting: bool,
    /// Only on the background thread.
    own: Option<&'a Own>,
}

/// State that only the background thread uses.
struct Own {
    privileges: Privileges,
    /// Whether the main thread will end this one before it exits. Otherwise this may become the last
    /// thread of the process, on which glibc runs `exit`.
    is_never_last: bool,
    /// Whether it can read the process's figures without disturbing the program's files.
    may_watch: bool,
    next_last_thread_check: Cell<Duration>,
}

impl<'a> Process<'a> {
    #[inline(always)]
    fn of(slot: Option<&'a ThreadSlot>) -> Self {
        Self {
            slot,
            ..Self::default()
        }
    }

    /// For a call that a signal handler may make.
    fn in_handler() -> Self {
        Self {
            is_interrupting: ThreadSlot::is_interrupting_a_call(),
            ..Self::of(ThreadSlot::current())
        }
    }

    fn in_heap<T>(&self, call: impl FnOnce(Option<&'static Cache>) -> T) -> Option<T> {
        (!self.is_interrupting).then(|| with_cache(self.slot, call))
    }

    fn may_watch(&self) -> bool {
        self.own.is_some_and(|own| own.may_watch)
    }

    fn is_last_thread(&self, own: &Own) -> bool {
        let now = self.now();
        if own.is_never_last || now < own.next_last_thread_check.get() {
            return false;
        }
        own.next_last_thread_check.set(now + LAST_THREAD_CHECK);
        !heap().has_live_owner()
    }
}

impl Environment for Process<'_> {
    fn now(&self) -> Duration {
        Os.now()
    }

    fn idle_time(&self) -> Option<Duration> {
        heap().idle_time()
    }

    #[inline(always)]
    fn reclaimable(&self) -> usize {
        heap().reclaimable() + IN_SEPARATE_HEAPS.level()
    }

    fn has_other_work(&self) -> bool {
        #[cfg(feature = "track")]
        if CHORE.get().is_some_and(|chore| (chore.is_pending)()) {
            return true;
        }
        self.may_watch() && heap().is_watching_blocks()
    }

    fn sweep(&self) {
        self.in_heap(|_| {
            sweep_separate_heaps(false);
            heap().sweep(self.own.is_none());
        });
    }

    fn trim(&self) {
        self.in_heap(|cache| {
            sweep_separate_heaps(true);
            // SAFETY: `in_heap` passes the calling thread's own cache.
            unsafe { heap().trim(cache) }
        });
    }

    fn watch_outside_growth(&self) -> Duration {
        #[cfg(feature = "track")]
        CHORE.get().inspect(|chore| (chore.run)());
        self.in_heap(|_| heap().catch_up());
        let watch = |_| heap().follow_writes().min(heap().watch_outside_growth());
        (self.may_watch().then(|| self.in_heap(watch)).flatten()).unwrap_or(Duration::MAX)
    }

    fn fence_all_threads(&self) {
        // If `membarrier` is refused, work that arrives within nanoseconds of this waits for the
        // next slow path.
        Os.fence_all_threads();
    }

    fn sleep(&self, word: &Futex, expected: u32, time: Option<Duration>) {
        word.wait(expected, time);
    }

    fn longest_wait(&self) -> Option<Duration> {
        spawn::LONGEST_WAIT
    }

    fn has_had_threads(&self) -> bool {
        spawn::has_had_threads()
    }

    fn may_spawn(&self) -> bool {
        !self.is_interrupting && self.slot.is_none_or(|slot| !slot.in_loader.get())
    }

    fn spawn(&self) -> bool {
        heap().note_peak_rss();
        // A thread started by a `vfork` child would be killed by its `exec`, perhaps while holding
        // the parent's locks.
        is_own_process() && spawn::spawn(run)
    }

    fn come_back_soon(&self) {
        let cache = self.slot.and_then(ThreadSlot::cache);
        self.in_heap(|_| cache.map(|cache| heap().force_slow_allocation(cache)));
    }

    fn is_unwelcome(&self) -> bool {
        let is_unwelcome = |own: &Own| own.privileges.follow() || self.is_last_thread(own);
        self.own.is_some_and(is_unwelcome)
    }
}

fn run(privileges: Privileges) {
    let is_never_last = heap().main_thread_has_cache();
    let own = Own {
        privileges,
        is_never_last,
        // SAFETY: only `exit` could need the program's files here, and only on the last thread.
        may_watch: unsafe { Os.prepare_to_watch(is_never_last) },
        next_last_thread_check: Cell::new(Os.now() + LAST_THREAD_CHECK),
    };
    heap().note_helper(true);
    BACKGROUND.run(&Process {
        own: Some(&own),
        ..Process::default()
    });
    heap().note_helper(false);
}

#[inline(always)]
pub(super) fn after_call(slot: Option<&ThreadSlot>) {
    if heap().take_summons() {
        BACKGROUND.summon(&Process::of(slot));
    }
    BACKGROUND.after_call(&Process::of(slot));
}

pub(super) fn resume_in_child() {
    BACKGROUND.resume_in_child(&Process::of(ThreadSlot::current()));
}

/// If this process is new, forgets its parent's background thread.
pub(super) fn note_process() {
    let now = generation::current() as usize;
    if PROCESS[1].swap(now) != now {
        PROCESS[0].set(os::process_id());
        INTERRUPTIONS.take();
        BACKGROUND.forget_thread();
        heap().note_helper(false);
        spawn::forget();
    }
}

pub(super) fn note_setting(setting: Setting) {
    match setting {
        Setting::HelperThread(allowed) => {
            BACKGROUND.allow(&Process::default(), allowed);
            if !allowed {
                spawn::wait_until_gone();
            }
        }
        _ => BACKGROUND.wake(),
    }
}

/// As [`Background::pause`], and cuts short any sweep that is under way.
fn interrupt(process: &Process) -> bool {
    INTERRUPTIONS.add(1);
    let was_running = BACKGROUND.pause(process, patience());
    INTERRUPTIONS.sub(1);
    was_running
}

/// Ends the thread. None starts until [`resume`].
pub(super) fn pause() {
    interrupt(&Process::default());
    if !BACKGROUND.is_alive() {
        spawn::wait_until_gone();
    }
}

pub(super) fn resume() {
    ThreadSlot::without_stacks(|| BACKGROUND.resume(&Process::in_handler()));
}

/// As [`resume`], and the thread goes on with its chore even if the parent only waits from now on.
pub(super) fn resume_after_fork() {
    resume();
    #[cfg(feature = "track")]
    if CHORE.get().is_some_and(|chore| (chore.is_pending)()) {
        BACKGROUND.want();
        ThreadSlot::without_stacks(|| BACKGROUND.after_call(&Process::in_handler()));
    }
}

/// Runs `call` with the thread stopped. If it was running, the cache is trimmed first.
pub(super) fn while_paused<T>(call: impl FnOnce() -> T) -> T {
    let process = Process::in_handler();
    if interrupt(&process) {
        ThreadSlot::without_stacks(|| process.trim());
    }
    spawn::wait_until_gone();
    let result = call();
    os::keeping_errno(resume);
    result
}
