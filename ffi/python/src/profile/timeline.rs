//! The process's memory over time, in a bounded number of samples, and the thread that takes them.

use std::mem::MaybeUninit;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// About one for each pixel of the chart.
const MOST_SAMPLES: usize = 1024;
const FIRST_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, FromPyObject, IntoPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Sample {
    pub seconds: f64,
    pub live: usize,
    pub cached: usize,
    /// Resident memory that is neither. Our untouched pages are not resident, so it can be too low.
    pub other: usize,
}

impl Sample {
    pub fn take(start: Instant) -> Self {
        let stats = ndalloc::stats();
        let resident = crate::stats::resident_bytes().unwrap_or(0);
        Self {
            seconds: start.elapsed().as_secs_f64(),
            live: stats.live_bytes,
            cached: stats.cached_bytes,
            other: resident.saturating_sub(stats.live_bytes + stats.cached_bytes),
        }
    }

    /// As it was when `spike` more bytes were live, which have been cached or returned since.
    pub fn at_spike(self, spike: usize) -> Self {
        Self {
            live: self.live + spike,
            cached: self.cached.saturating_sub(spike),
            ..self
        }
    }
}

pub(crate) struct Timeline {
    pub samples: Vec<Sample>,
    pub interval: Duration,
}

impl Timeline {
    pub fn new(first: Sample) -> Self {
        Self {
            samples: vec![first],
            interval: FIRST_INTERVAL,
        }
    }

    /// When full, it keeps the higher of each two samples and goes on at half the rate.
    pub fn push(&mut self, sample: Sample) {
        if self.samples.len() == MOST_SAMPLES {
            let pairs = self.samples.as_chunks::<2>().0.iter();
            let height = |sample: &Sample| sample.live + sample.other;
            self.samples = pairs
                .map(|&[a, b]| std::cmp::max_by_key(a, b, height))
                .collect();
            self.interval *= 2;
        }
        self.samples.push(sample);
    }
}

/// A native thread, so that it needs no GIL and sees into long NumPy calls.
pub(crate) struct Sampler {
    stop: Sender<()>,
    thread: JoinHandle<libc::pid_t>,
}

impl Sampler {
    /// `sample` says how long to wait before it is called again.
    pub fn start(mut sample: impl FnMut() -> Option<Duration> + Send + 'static) -> Option<Self> {
        let (stop, stopped) = mpsc::channel();
        let run = move || {
            let mut wait = Some(FIRST_INTERVAL);
            while wait
                .is_some_and(|wait| stopped.recv_timeout(wait) == Err(RecvTimeoutError::Timeout))
            {
                wait = sample();
            }
            // SAFETY: it has no preconditions.
            unsafe { libc::gettid() }
        };
        let thread = without_signals(|| {
            thread::Builder::new()
                .name("ndalloc-profile".into())
                .spawn(run)
        });
        Some(Self {
            stop,
            thread: thread.ok()?,
        })
    }

    /// Returns once the kernel has dropped the thread, as Python counts threads when it forks.
    pub fn stop(self) {
        drop(self.stop);
        if let Ok(id) = self.thread.join() {
            // SAFETY: signal 0 only asks whether the thread exists.
            while unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), id, 0) } == 0 {
                thread::yield_now();
            }
        }
    }
}

/// A thread that `spawn` starts inherits the mask, and so never takes a signal from the program.
fn without_signals<T>(spawn: impl FnOnce() -> T) -> T {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let spawned = spawn();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), std::ptr::null_mut());
        spawned
    }
}
