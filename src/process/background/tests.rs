//! The background thread's own code, under a fake clock and under loom.

#[cfg(all(not(loom), target_pointer_width = "64"))]
mod promise;

use super::*;
use crate::address::MIB;

const IDLE: Duration = Duration::from_secs(1);

#[cfg(not(loom))]
mod with_a_fake_clock {
    use super::*;
    use std::cell::{Cell, RefCell};

    type Action = fn(&Fake);

    /// A fake env in which one real thread plays first the program and then the background
    /// thread. The clock moves only in `sleep`.
    struct Fake {
        background: Background,
        now: Cell<Duration>,
        idle: Cell<Option<Duration>>,
        /// The bytes freed since the last sweep, and those freed before it.
        cached: Cell<(usize, usize)>,
        has_had_threads: Cell<bool>,
        may_spawn: Cell<bool>,
        can_spawn: Cell<bool>,
        is_unwelcome: Cell<bool>,
        attempts: Cell<usize>,
        watches: Cell<usize>,
        comes_back: Cell<bool>,
        /// What the program does while the thread sleeps, latest first.
        script: RefCell<Vec<(Duration, Action)>>,
    }

    impl Environment for Fake {
        fn now(&self) -> Duration {
            self.now.get()
        }

        fn idle_time(&self) -> Option<Duration> {
            self.idle.get()
        }

        fn reclaimable(&self) -> usize {
            self.cached.get().0 + self.cached.get().1
        }

        fn sweep(&self) {
            self.cached.set((0, self.cached.get().0));
        }

        fn trim(&self) {
            self.cached.set((0, 0));
        }

        fn watch_outside_growth(&self) -> Duration {
            self.watches.update(|count| count + 1);
            Duration::from_millis(10)
        }

        fn fence_all_threads(&self) {}

        fn sleep(&self, _: &Futex, _: u32, time: Option<Duration>) {
            self.now
                .update(|now| now + time.expect("nobody would wake it"));
            let event = self
                .script
                .borrow_mut()
                .pop_if(|(time, _)| *time <= self.now());
            event.inspect(|(_, act)| act(self));
        }

        fn has_had_threads(&self) -> bool {
            self.has_had_threads.get()
        }

        fn may_spawn(&self) -> bool {
            self.may_spawn.get()
        }

        fn spawn(&self) -> bool {
            self.attempts.update(|count| count + 1);
            self.can_spawn.get()
        }

        fn come_back_soon(&self) {
            self.comes_back.set(true);
        }

        fn is_unwelcome(&self) -> bool {
            self.is_unwelcome.get()
        }
    }

    const START: Duration = Duration::from_secs(1000);

    impl Fake {
        fn new() -> Self {
            Self {
                background: Background::new(),
                now: Cell::new(START),
                idle: Cell::new(Some(IDLE)),
                cached: Cell::default(),
                has_had_threads: Cell::new(true),
                may_spawn: Cell::new(true),
                can_spawn: Cell::new(true),
                is_unwelcome: Cell::new(false),
                attempts: Cell::new(0),
                watches: Cell::new(0),
                comes_back: Cell::new(false),
                script: RefCell::default(),
            }
        }

        /// A slow path that frees this many MiB.
        fn free(&self, mib: usize) {
            self.cached.update(|(new, old)| (new + mib * MIB, old));
            self.background.after_call(self);
        }

        fn has_thread(&self) -> bool {
            self.background.flags.load(Relaxed) & ALIVE != 0
        }

        /// How long the thread runs. Each event is at some milliseconds from now.
        fn run(&self, events: &[(u64, Action)]) -> Duration {
            let start = self.now();
            let timed = |&(millis, act)| (start + Duration::from_millis(millis), act);
            *self.script.borrow_mut() = events.iter().rev().map(timed).collect();
            assert!(self.has_thread());
            self.background.run(self);
            assert!(!self.has_thread());
            self.now() - start
        }
    }

    #[test]
    fn freed_memory_stays_for_one_idle_time_and_the_thread_leaves_with_it() {
        let env = Fake::new();
        env.free(100);
        assert_eq!(env.run(&[]), IDLE);
        assert_eq!((env.reclaimable(), env.watches.get()), (0, 100));
    }

    #[test]
    fn memory_freed_just_after_a_sweep_is_back_within_two_idle_times() {
        let env = Fake::new();
        env.free(100);
        assert_eq!(env.run(&[(10, |env| env.free(50))]), 2 * IDLE);
        assert_eq!((env.reclaimable(), env.attempts.get()), (0, 1));
    }

    #[test]
    fn a_program_that_keeps_a_little_busy_does_not_keep_the_thread() {
        let env = Fake::new();
        env.free(100);
        let trickle: Vec<_> = (1..100)
            .map(|step| (step * 500, (|env| env.free(1)) as Action))
            .collect();
        assert_eq!(env.run(&trickle), 2 * IDLE);
        assert!(env.reclaimable() < WORTH_SWEEPING);
    }

    #[test]
    fn a_process_with_one_thread_gets_another_only_for_much() {
        for (has_had_threads, mib, starts) in [
            (true, 7, false),
            (true, 8, true),
            (false, 23, false),
            (false, 24, true),
        ] {
            let env = Fake::new();
            env.has_had_threads.set(has_had_threads);
            env.free(mib);
            assert_eq!(env.has_thread(), starts, "{mib}");
        }
    }

    #[test]
    fn a_call_that_may_not_start_the_thread_returns_much_itself_and_leaves_the_start_to_the_next() {
        for (mib, left) in [(10, 10), (100, 0)] {
            let env = Fake::new();
            env.may_spawn.set(false);
            env.free(mib);
            assert_eq!((env.reclaimable(), env.attempts.get()), (left * MIB, 0));
            assert!(env.comes_back.get());
            env.may_spawn.set(true);
            env.free(0);
            assert!(env.has_thread());
        }
    }

    #[test]
    fn a_start_that_fails_is_not_tried_again_at_once_and_no_more_than_much_stays() {
        let env = Fake::new();
        env.can_spawn.set(false);
        for _ in 0..100 {
            env.free(5);
            assert!(env.reclaimable() < MOST_UNSWEPT);
        }
        assert_eq!(env.attempts.get(), 1);
        env.can_spawn.set(true);
        env.now.update(|now| now + RESTART_DELAY);
        env.free(0);
        assert!(env.has_thread());
    }

    #[test]
    fn with_the_thread_forbidden_the_first_call_after_a_rest_sweeps_unless_told_never_to() {
        for (idle, left) in [(Some(IDLE), 0), (None, 128 * MIB)] {
            let env = Fake::new();
            env.idle.set(idle);
            env.background.allow(&env, false);
            (0..2).for_each(|_| env.free(64));
            assert_eq!(env.reclaimable(), 128 * MIB);
            env.now.update(|now| now + 3 * IDLE);
            env.free(0);
            assert_eq!((env.reclaimable(), env.attempts.get()), (left, 0));
        }
    }

    #[test]
    fn a_thread_that_is_unwelcome_returns_everything_and_leaves_at_its_next_look() {
        let env = Fake::new();
        env.idle.set(Some(3600 * IDLE));
        env.free(100);
        let ran = env.run(&[(200, |env| env.is_unwelcome.set(true))]);
        assert_eq!((ran.as_millis(), env.reclaimable()), (200, 0));
    }

    #[test]
    fn a_pause_gives_up_on_a_thread_that_is_stuck() {
        let env = Fake::new();
        env.free(100);
        assert!(env.background.pause(&env, Some(IDLE)));
        assert_eq!(env.now(), START + IDLE);
    }

    #[test]
    fn what_a_paused_thread_had_yet_to_return_does_not_stay() {
        let env = Fake::new();
        env.free(10);
        env.background.pause(&env, Some(Duration::ZERO));
        assert_eq!(
            (env.run(&[]), env.reclaimable()),
            (Duration::ZERO, 10 * MIB)
        );
        env.background.resume(&env);
        assert_eq!((env.reclaimable(), env.has_thread()), (0, false));
    }

    #[test]
    fn after_a_pause_the_thread_starts_at_once_only_for_more_than_is_quick_to_return() {
        for (mib, left, starts) in [(10, 10, false), (50, 0, false), (100, 100, true)] {
            let env = Fake::new();
            env.background.pause(&env, None);
            env.free(mib);
            assert!(!env.has_thread());
            env.background.resume(&env);
            assert_eq!(
                (env.has_thread(), env.comes_back.get()),
                (starts, mib == 10)
            );
            assert_eq!(env.reclaimable(), left * MIB);
        }
    }
}

#[cfg(loom)]
mod loom_models {
    use super::*;
    use crate::sync::{AtomicUsize, Cell, explore};
    use loom::thread::{self, JoinHandle};
    use std::cell::RefCell;
    use std::rc::Rc;

    struct State {
        background: Background,
        reclaimable: AtomicUsize,
        /// Loom objects if two threads touch this at once.
        sweeps: Cell<u32>,
        /// The rest is hidden from loom, so that it adds no ordering.
        now: std::cell::Cell<Duration>,
        threads: RefCell<Vec<JoinHandle<()>>>,
    }

    #[derive(Clone)]
    struct Model(Rc<State>);

    impl Environment for Model {
        /// Each look at the clock finds a sweep due.
        fn now(&self) -> Duration {
            self.0.now.update(|now| now + IDLE);
            self.0.now.get()
        }

        fn idle_time(&self) -> Option<Duration> {
            Some(IDLE)
        }

        fn reclaimable(&self) -> usize {
            self.0.reclaimable.load(Relaxed)
        }

        fn sweep(&self) {
            self.0.sweeps.set(self.0.sweeps.get() + 1);
            self.0.reclaimable.swap(0, Relaxed);
        }

        fn trim(&self) {
            unreachable!("every start succeeds");
        }

        fn watch_outside_growth(&self) -> Duration {
            IDLE
        }

        fn fence_all_threads(&self) {
            fence(SeqCst);
        }

        fn sleep(&self, word: &Futex, expected: u32, time: Option<Duration>) {
            word.wait(expected, time);
        }

        fn has_had_threads(&self) -> bool {
            true
        }

        fn may_spawn(&self) -> bool {
            true
        }

        fn spawn(&self) -> bool {
            self.beside(|model| model.0.background.run(model));
            true
        }

        fn come_back_soon(&self) {}

        fn is_unwelcome(&self) -> bool {
            false
        }
    }

    impl Model {
        fn new() -> Self {
            Self(Rc::new(State {
                background: Background::new(),
                reclaimable: AtomicUsize::new(0),
                sweeps: Cell::new(0),
                now: std::cell::Cell::new(IDLE),
                threads: RefCell::default(),
            }))
        }

        fn beside(&self, work: fn(&Self)) {
            let model = self.clone();
            let thread = thread::spawn(move || work(&model));
            self.0.threads.borrow_mut().push(thread);
        }

        fn free(&self) {
            self.0.reclaimable.swap(QUICK_TO_RETURN, Relaxed);
            self.0.background.after_call(self);
        }

        /// Waits for every thread, and says what is left to return.
        fn finish(&self) -> usize {
            let next = || self.0.threads.borrow_mut().pop();
            std::iter::from_fn(next).for_each(|thread| thread.join().unwrap());
            self.reclaimable()
        }
    }

    #[test]
    fn a_thread_that_leaves_overlooks_no_new_work() {
        explore(3, || {
            let model = Model::new();
            (0..2).for_each(|_| model.free());
            assert_eq!(model.finish(), 0);
        });
    }

    #[test]
    fn no_thread_runs_during_a_pause_and_no_work_is_overlooked_after_it() {
        explore(3, || {
            let model = Model::new();
            model.beside(Model::free);
            model.0.background.pause(&model, None);
            model.0.sweeps.set(0);
            model.0.background.resume(&model);
            assert_eq!(model.finish(), 0);
        });
    }

    #[test]
    fn no_thread_runs_or_starts_once_it_is_forbidden() {
        explore(3, || {
            let model = Model::new();
            // A caller that finds the thread forbidden sweeps by itself, so this model races only
            // the start.
            model.beside(|model| _ = model.0.background.try_start(model));
            model.0.background.allow(&model, false);
            model.0.sweeps.set(0);
            assert_eq!(model.0.background.flags.load(Relaxed) & ALIVE, 0);
            model.finish();
            assert_eq!(model.0.sweeps.get(), 0);
        });
    }
}
