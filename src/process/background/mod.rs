//! The background thread: when it starts, its loop, and how it is paused. It reaches the heap and
//! the system only through [`Environment`], so that loom and a fake clock can test the code that ships.
//!
//! | flag         | set by                                     | cleared by                  |
//! |--------------|--------------------------------------------|-----------------------------|
//! | `ALIVE`      | the one caller that then starts the thread | the thread, as it leaves    |
//! | `WOKEN`      | anyone, to make the thread look again      | the thread, before it looks |
//! | `WANTED`     | a caller that could not start the thread   | the next one that tries     |
//! | `FORBIDDEN`  | the user's setting                         | the same                    |
//! | `UNFINISHED` | a pause that sent the thread away          | whoever resumes             |
//! | `PAUSE`      | each caller that needs it gone: a count    | each of them, when done     |
//!
//! Work is never missed. A caller publishes its work, runs a light fence, and reads the flags. An
//! exiting thread clears `ALIVE`, fences all threads, and looks for work. So at least one of the
//! two sees the other. Changes to the flags are `AcqRel`, so each one sees everything that happened
//! before the previous one.

mod schedule;
#[cfg(test)]
mod tests;

use crate::policy::{
    MOST_UNSWEPT, QUICK_TO_RETURN, RESTART_DELAY, SHORTEST_PERIOD, WORTH_SWEEPING,
};
use crate::sync::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use crate::sync::unmodelled::AtomicU64;
use crate::sync::{Futex, constructor, fence, light_fence};
use schedule::{Schedule, Status, Step};
use std::time::Duration;

const ALIVE: u32 = 1;
const WOKEN: u32 = 2;
const WANTED: u32 = 4;
const FORBIDDEN: u32 = 8;
const UNFINISHED: u32 = 16;
const PAUSE: u32 = 32;
/// `FORBIDDEN` and the `PAUSE` count. While any of these bits is set, the thread exits and none
/// starts.
const DISMISSED: u32 = !(ALIVE | WOKEN | WANTED | UNFINISHED);

/// The heap and the system, as one thread sees them.
pub(super) trait Environment {
    fn now(&self) -> Duration;
    fn idle_time(&self) -> Option<Duration>;
    fn reclaimable(&self) -> usize;
    /// Whether the thread should stay, however little there is to return.
    fn has_other_work(&self) -> bool {
        false
    }
    fn sweep(&self);
    fn trim(&self);
    /// Purges our cache if memory from other allocators is raising the RSS. Returns how soon to
    /// check again.
    fn watch_outside_growth(&self) -> Duration;
    fn fence_all_threads(&self);
    /// Sleeps while the word is `expected`. It may return early.
    fn sleep(&self, word: &Futex, expected: u32, time: Option<Duration>);

    /// How long to wait for a forbidden thread to leave. `None` is for as long as it takes.
    fn longest_wait(&self) -> Option<Duration> {
        None
    }

    fn has_had_threads(&self) -> bool;
    /// False if the call in progress may hold a lock that starting a thread needs.
    fn may_spawn(&self) -> bool;
    /// Starts a thread that calls [`Background::run`]. It never waits for the program.
    fn spawn(&self) -> bool;
    /// Makes the calling thread's next allocation a slow one.
    fn come_back_soon(&self);
    /// Asked on the background thread. See [`Status::is_unwelcome`].
    fn is_unwelcome(&self) -> bool;
}

/// A time in microseconds. It guards no other memory: a stale value only makes a sweep early or
/// late.
struct Time(AtomicU64);

impl Time {
    fn get(&self) -> Duration {
        Duration::from_micros(self.0.load(Relaxed))
    }

    fn set(&self, time: Duration) {
        self.0.store(time.as_micros() as u64, Relaxed);
    }

    /// False if another thread has changed it from `old` first.
    fn advance(&self, old: Duration, new: Duration) -> bool {
        let [old, new] = [old, new].map(|time| time.as_micros() as u64);
        self.0.compare_exchange(old, new, Relaxed, Relaxed).is_ok()
    }
}

pub(super) struct Background {
    flags: Futex,
    last_sweep: Time,
    /// Roughly when a slow path last found memory to return and no background thread.
    last_call: Time,
    no_start_until: Time,
}

fn period(env: &impl Environment) -> Option<Duration> {
    Some(env.idle_time()?.max(SHORTEST_PERIOD))
}

/// What the program's threads call.
impl Background {
    constructor! {
        pub(super) fn new() -> Self {
            Self {
                flags: Futex::new(),
                last_sweep: Time(AtomicU64::new(0)),
                last_call: Time(AtomicU64::new(0)),
                no_start_until: Time(AtomicU64::new(0)),
            }
        }
    }

    /// Ends every slow path, with no lock held. While the thread runs, this is one load.
    #[inline(always)]
    pub(super) fn after_call(&self, env: &impl Environment) {
        light_fence();
        let flags = self.flags.load(Relaxed);
        if flags & ALIVE == 0 && (flags & WANTED != 0 || env.reclaimable() >= WORTH_SWEEPING) {
            self.without_thread(env, flags);
        }
    }

    /// Wakes the thread for urgent work. It starts one only if that costs the process nothing lasting.
    #[cold]
    pub(super) fn summon(&self, env: &impl Environment) {
        if self.is_alive() {
            self.wake();
        } else if env.has_had_threads() && env.idle_time().is_some() {
            self.try_start(env);
        }
    }

    /// Has the next slow path start the thread, whatever that costs the process.
    #[cfg(feature = "track")]
    pub(super) fn want(&self) {
        if self.flags.load(Relaxed) & (ALIVE | FORBIDDEN) == 0 {
            self.flags.fetch_or(WANTED, AcqRel);
        }
    }

    pub(super) fn is_alive(&self) -> bool {
        self.flags.load(Relaxed) & ALIVE != 0
    }

    /// Starts the thread. If that is not possible or not yet worthwhile, sweeps on the calling
    /// thread.
    #[cold]
    #[inline(never)]
    fn without_thread(&self, env: &impl Environment, flags: u32) {
        let Some(period) = period(env).filter(|_| flags < PAUSE) else {
            return;
        };
        let is_due =
            flags & WANTED != 0 || env.has_had_threads() || env.reclaimable() >= MOST_UNSWEPT;
        if flags & FORBIDDEN == 0 && is_due {
            if self.try_start(env) {
                return;
            }
            if flags & WANTED == 0 {
                self.flags.fetch_or(WANTED, AcqRel);
                env.come_back_soon();
            }
            // This may be the program's last call, so do not leave a large cache behind.
            if env.reclaimable() >= MOST_UNSWEPT {
                return env.trim();
            }
        }
        self.sweep_if_due(env, period);
    }

    /// True if the thread is running, or if whoever paused it will look for work afterwards.
    fn try_start(&self, env: &impl Environment) -> bool {
        if !env.may_spawn() || env.now() < self.no_start_until.get() {
            return false;
        }
        // Claiming first also stops `pthread_create`'s own allocations from starting a second
        // thread.
        if !self.claim() || env.spawn() {
            return true;
        }
        self.no_start_until.set(env.now() + RESTART_DELAY);
        self.give_up(env);
        false
    }

    fn claim(&self) -> bool {
        let claim = |flags| (flags & (ALIVE | DISMISSED) == 0).then_some(ALIVE);
        self.flags.fetch_update(AcqRel, Acquire, claim).is_ok()
    }

    /// Clears `ALIVE`. The caller must then look for work, because others may have left theirs to
    /// the thread.
    fn give_up(&self, env: &impl Environment) {
        if self.flags.fetch_and(!ALIVE, AcqRel) & DISMISSED != 0 {
            self.flags.wake_all();
        }
        env.fence_all_threads();
    }

    fn sweep_if_due(&self, env: &impl Environment, period: Duration) {
        let (now, last_call, last_sweep) = (env.now(), self.last_call.get(), self.last_sweep.get());
        // Update `last_call` only now and then, so that busy threads do not contend for its cache
        // line.
        if now >= last_call.saturating_add(period / 16) || last_call < last_sweep {
            self.last_call.set(now);
        }
        if now >= last_sweep.saturating_add(period) && self.last_sweep.advance(last_sweep, now) {
            // If the program made no call for a whole period since the last sweep, all that is cached has
            // lain unused for long enough, and there may be no later call to return it.
            let rested = last_call >= last_sweep && now >= last_call.saturating_add(period);
            env.sweep();
            if rested && !last_call.is_zero() {
                env.sweep();
            }
        }
    }

    /// Makes the thread look again, as a setting has changed.
    pub(super) fn wake(&self) {
        if self.flags.fetch_or(WOKEN, AcqRel) & ALIVE != 0 {
            self.flags.wake_all();
        }
    }

    /// Once this has returned with `allowed` false, the thread has left and none starts.
    pub(super) fn allow(&self, env: &impl Environment, allowed: bool) {
        if allowed {
            self.flags.fetch_and(!FORBIDDEN, AcqRel);
        } else {
            self.flags.fetch_or(FORBIDDEN, AcqRel);
            self.pause(env, env.longest_wait());
            self.flags.fetch_sub(PAUSE, AcqRel);
            self.flags.fetch_and(!(WANTED | UNFINISHED), AcqRel);
        }
    }

    /// Tells the thread to exit, and waits up to `patience` for that. No thread starts until
    /// [`Background::resume`]. True if one was running.
    pub(super) fn pause(&self, env: &impl Environment, patience: Option<Duration>) -> bool {
        let mut flags = self.flags.fetch_add(PAUSE, AcqRel) + PAUSE;
        if flags & ALIVE == 0 {
            return false;
        }
        self.flags.fetch_or(UNFINISHED, AcqRel);
        self.flags.wake_all();
        let deadline = patience.map(|patience| env.now() + patience);
        while flags & ALIVE != 0 && deadline.is_none_or(|deadline| env.now() < deadline) {
            let time = deadline.map(|deadline| deadline.saturating_sub(env.now()));
            env.sleep(&self.flags, flags, time);
            flags = self.flags.load(Acquire);
        }
        true
    }

    /// Undoes one [`Background::pause`]. The program may never call us again, so this must not
    /// leave behind a large cache, or memory that the paused thread was about to return.
    pub(super) fn resume(&self, env: &impl Environment) {
        // The count can be 0 here, if a signal handler forked during the pause and this is the
        // child.
        let less = |flags: u32| (flags & !UNFINISHED).checked_sub(PAUSE);
        let flags = self.flags.fetch_update(AcqRel, Acquire, less).unwrap_or(0);
        fence(SeqCst);
        let is_allowed = self.flags.load(Relaxed) & FORBIDDEN == 0 && env.idle_time().is_some();
        match env.reclaimable() {
            QUICK_TO_RETURN.. => self.after_call(env),
            left if is_allowed && (left >= MOST_UNSWEPT || left > 0 && flags & UNFINISHED != 0) => {
                env.trim()
            }
            _ => self.look_again_soon(env),
        }
    }

    /// Has the calling thread's next allocation start the thread, if there is work for one.
    fn look_again_soon(&self, env: &impl Environment) {
        if env.reclaimable() >= WORTH_SWEEPING {
            env.come_back_soon();
        }
    }

    /// Resets the flags in a forked child, where the background thread and any threads that paused
    /// it are gone.
    pub(super) fn forget_thread(&self) {
        self.flags.fetch_and(FORBIDDEN | UNFINISHED, AcqRel);
    }

    /// The child's side of [`Background::resume`]. It starts no thread, as the child may be about to `exec`.
    pub(super) fn resume_in_child(&self, env: &impl Environment) {
        let was_unfinished = self.flags.fetch_and(!UNFINISHED, AcqRel) & UNFINISHED != 0;
        if was_unfinished && (1..WORTH_SWEEPING).contains(&env.reclaimable()) {
            env.trim();
        }
        self.look_again_soon(env);
    }
}

/// What the thread itself calls.
impl Background {
    pub(super) fn run(&self, env: &impl Environment) {
        let mut schedule = Schedule::default();
        loop {
            let flags = self.flags.fetch_and(!WOKEN, AcqRel) & !WOKEN;
            let period = period(env).filter(|_| flags & DISMISSED == 0);
            let status = Status {
                now: env.now(),
                next_sweep: period.map(|period| self.last_sweep.get().saturating_add(period)),
                reclaimable: env.reclaimable().max(if env.has_other_work() {
                    WORTH_SWEEPING
                } else {
                    0
                }),
                is_unwelcome: env.is_unwelcome(),
            };
            match schedule.next(&status) {
                Step::Sweep => {
                    env.sweep();
                    self.last_sweep.set(env.now());
                }
                Step::Watch(time) => {
                    let time = time.min(env.watch_outside_growth());
                    env.sleep(&self.flags, flags, Some(time));
                }
                Step::TrimAndLeave => {
                    env.trim();
                    return self.give_up(env);
                }
                Step::Leave => {
                    self.give_up(env);
                    let has_work = env.reclaimable() >= WORTH_SWEEPING;
                    if !(has_work && env.idle_time().is_some() && self.claim()) {
                        return;
                    }
                    schedule = Schedule::default();
                }
            }
        }
    }
}
