//! The books of a profile: an account for each line, and an entry for each array that is alive.
//!
//! Always: `held` is the sum of the accounts' `held`, and `peak` that of what they held at the peak.
//! A new peak costs the same however many lines there are. It only changes `peak`, and an account
//! notes what it held then just before its own next change.

use std::cell::Cell;
use std::ptr;
use std::time::{Duration, Instant};

use pyo3::IntoPyObject;
use rustc_hash::FxHashMap;

use crate::lines::Site;

/// Below this, arithmetic on the data takes a small part of the time of a NumPy call.
const TINY: usize = 1024;
/// A temporary is freed before its thread has made this many more arrays, tiny ones apart. That is
/// enough for a long expression, and does not depend on the speed of the machine.
const TEMPORARY_ARRAYS: u32 = 16;
/// It is also freed soon, which tells it from an array kept by a program that then makes few.
/// Each `BYTES_PER_SECOND` of its size earns it a second more, as the work on it takes longer.
const TEMPORARY_TIME: Duration = Duration::from_secs(1);
const BYTES_PER_SECOND: usize = 64 << 20;

thread_local! {
    static ARRAYS_MADE: Cell<u32> = const { Cell::new(0) };
}

#[derive(Clone, Copy)]
struct Birth {
    thread: usize,
    /// What `ARRAYS_MADE` was.
    order: u32,
    time: Instant,
}

impl Birth {
    /// None for a tiny array.
    fn of(size: usize) -> Option<Self> {
        (size >= TINY).then(|| {
            ARRAYS_MADE.with(|made| {
                made.set(made.get().wrapping_add(1));
                Self {
                    thread: ptr::from_ref(made).addr(),
                    order: made.get(),
                    time: Instant::now(),
                }
            })
        })
    }

    fn is_recent(self, size: usize) -> bool {
        let allowed = TEMPORARY_TIME + Duration::from_secs((size / BYTES_PER_SECOND) as u64);
        ARRAYS_MADE.with(|made| {
            ptr::from_ref(made).addr() == self.thread
                && made.get().wrapping_sub(self.order) < TEMPORARY_ARRAYS
                && self.time.elapsed() < allowed
        })
    }
}

pub(crate) struct Entry {
    site: Site,
    size: usize,
    birth: Option<Birth>,
}

/// The names are those of the Python class `Line`.
#[derive(Clone, Copy, Default, IntoPyObject)]
pub(crate) struct Figures {
    pub arrays: u64,
    allocated_bytes: u64,
    peak_bytes: usize,
    held_bytes: usize,
    temporary_bytes: u64,
    /// The part of `temporary_bytes` that a library's Python code made.
    library_temporary_bytes: u64,
    tiny_arrays: u64,
}

#[derive(Clone, Copy, Default)]
struct Account {
    figures: Figures,
    /// The peak of which `figures.peak_bytes` is the share. Peaks only rise, so this names one.
    peak: usize,
}

impl Account {
    fn settle(&mut self, peak: usize) -> &mut Figures {
        if self.peak != peak {
            (self.peak, self.figures.peak_bytes) = (peak, self.figures.held_bytes);
        }
        &mut self.figures
    }
}

#[derive(Default)]
pub(crate) struct Ledger {
    /// By `LineId`.
    accounts: Vec<Account>,
    entries: FxHashMap<usize, Entry>,
    held: usize,
    peak: usize,
    /// The most held since `forget_spike`.
    recent_peak: usize,
}

impl Ledger {
    /// Makes room for one more entry. This fails at the limit, when ndalloc is also `malloc`.
    pub fn make_room(&mut self) -> bool {
        self.entries.try_reserve(1).is_ok()
    }

    pub fn allocated(&mut self, address: usize, size: usize, site: Site) {
        let birth = Birth::of(size);
        let figures = self.hold(site, 0, size);
        figures.arrays += 1;
        figures.tiny_arrays += u64::from(birth.is_none());
        self.put_back(address, Entry { site, size, birth });
    }

    pub fn freed(&mut self, address: usize) {
        let Some(Entry { site, size, birth }) = self.take_out(address) else {
            return;
        };
        let figures = self.hold(site, size, 0);
        if birth.is_some_and(|birth| birth.is_recent(size)) {
            figures.temporary_bytes += size as u64;
            figures.library_temporary_bytes += if site.in_library { size as u64 } else { 0 };
        }
    }

    /// The array stays on its line's account.
    pub fn take_out(&mut self, address: usize) -> Option<Entry> {
        self.entries.remove(&address)
    }

    /// With no room for it, the array counts as freed.
    pub fn put_back(&mut self, address: usize, entry: Entry) {
        if self.make_room() {
            self.entries.insert(address, entry);
        } else {
            self.hold(entry.site, entry.size, 0);
        }
    }

    /// Puts back an array that has a new size.
    pub fn resized(&mut self, address: usize, old: Entry, size: usize) {
        let birth = Birth::of(size);
        let figures = self.hold(old.site, old.size, size);
        figures.tiny_arrays += u64::from(birth.is_none());
        figures.tiny_arrays -= u64::from(old.birth.is_none());
        self.put_back(address, Entry { size, birth, ..old });
    }

    /// Has the line hold `new` bytes in place of `old`.
    fn hold(&mut self, site: Site, old: usize, new: usize) -> &mut Figures {
        let index = site.line.0 as usize;
        if index >= self.accounts.len() {
            self.accounts.resize(index + 1, Account::default());
        }
        let figures = self.accounts[index].settle(self.peak);
        figures.held_bytes = figures.held_bytes - old + new;
        figures.allocated_bytes += new.saturating_sub(old) as u64;
        self.held = self.held - old + new;
        self.peak = self.peak.max(self.held);
        self.recent_peak = self.recent_peak.max(self.held);
        figures
    }

    /// How much more than now was held at some time since `forget_spike`.
    pub fn spike(&self) -> usize {
        self.recent_peak - self.held
    }

    pub fn forget_spike(&mut self) {
        self.recent_peak = self.held;
    }

    /// By `LineId`.
    pub fn figures(&mut self) -> Vec<Figures> {
        let accounts = self.accounts.iter_mut();
        accounts.map(|account| *account.settle(self.peak)).collect()
    }
}
