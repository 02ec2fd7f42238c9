//! The figures of NumPy's arrays: an account for each stack, and an entry for each live array.
//!
//! Always: `held` is the sum of the accounts' `held_bytes`, and `peak` is the sum of what they held
//! at the peak. A new peak only updates `peak`, so its cost does not depend on the number of
//! stacks. Each account records its share later, just before it next changes.

use std::cell::Cell;
use std::ops::AddAssign;
use std::ptr;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::blocks::LARGE;
use crate::lines::{Activity, Site, StackId};

/// Below this, arithmetic on the data takes a small part of the time of a NumPy call.
const TINY: usize = 1024;
/// A temporary is freed before its thread has made this many more arrays, tiny ones apart. That is
/// enough for a long expression, and does not depend on the speed of the machine.
const TEMPORARY_ARRAYS: u32 = 16;
/// A temporary is also freed within this time, which tells it from a long-lived array in a program
/// that makes few. It gets another second for each `BYTES_PER_SECOND` of its size, because work on
/// it takes longer.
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
    /// The peak when the array was made. Peaks only rise, so if the peak has changed since, the
    /// array was part of it.
    earlier_peak: usize,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Figures {
    pub arrays: u64,
    pub allocated_bytes: u64,
    pub peak_bytes: u64,
    pub held_bytes: u64,
    pub temporary_bytes: u64,
    pub tiny_arrays: u64,
    /// The tiny arrays that no library's Python code made.
    pub own_tiny_arrays: u64,
    /// The temporaries that the line's own operators made, their bytes, and their part of the peak.
    pub operator_arrays: u64,
    pub operator_bytes: u64,
    pub operator_peak_bytes: u64,
}

impl AddAssign for Figures {
    fn add_assign(&mut self, other: Self) {
        self.arrays += other.arrays;
        self.allocated_bytes += other.allocated_bytes;
        self.peak_bytes += other.peak_bytes;
        self.held_bytes += other.held_bytes;
        self.temporary_bytes += other.temporary_bytes;
        self.tiny_arrays += other.tiny_arrays;
        self.own_tiny_arrays += other.own_tiny_arrays;
        self.operator_arrays += other.operator_arrays;
        self.operator_bytes += other.operator_bytes;
        self.operator_peak_bytes += other.operator_peak_bytes;
    }
}

#[derive(Clone, Copy, Default)]
struct Account {
    figures: Figures,
    /// The peak that `figures.peak_bytes` is a share of. Peaks only rise, so the value identifies
    /// one.
    peak: usize,
    /// The part of `figures.held_bytes` that is in arrays under [`LARGE`].
    small_bytes: usize,
}

impl Account {
    fn settle(&mut self, peak: usize) -> &mut Self {
        if self.peak != peak {
            (self.peak, self.figures.peak_bytes) = (peak, self.figures.held_bytes);
            self.figures.operator_peak_bytes = 0;
        }
        self
    }
}

#[derive(Default)]
pub(crate) struct Arrays {
    /// By `StackId`.
    accounts: Vec<Account>,
    entries: FxHashMap<usize, Entry>,
    held: usize,
    peak: usize,
    /// The sum of the accounts' `small_bytes`.
    pub small_bytes: usize,
}

impl Arrays {
    pub fn allocated(&mut self, address: usize, size: usize, site: Site) {
        let entry = Entry {
            site,
            size,
            birth: Birth::of(size),
            earlier_peak: self.peak,
        };
        let figures = self.hold(site, 0, size);
        figures.arrays += 1;
        figures.tiny_arrays += u64::from(size < TINY);
        figures.own_tiny_arrays += u64::from(size < TINY && site.activity >= Activity::Call);
        self.put_back(address, entry);
    }

    pub fn freed(&mut self, address: usize) {
        let Some(entry) = self.take_out(address) else {
            return;
        };
        let (size, was_in_peak) = (entry.size as u64, entry.earlier_peak != self.peak);
        let figures = self.hold(entry.site, entry.size, 0);
        if entry.birth.is_some_and(|birth| birth.is_recent(entry.size)) {
            figures.temporary_bytes += size;
            if entry.site.activity == Activity::Operator {
                figures.operator_arrays += 1;
                figures.operator_bytes += size;
                figures.operator_peak_bytes += if was_in_peak { size } else { 0 };
            }
        }
    }

    /// Removes an array's entry, but leaves its bytes on its stack's account.
    pub fn take_out(&mut self, address: usize) -> Option<Entry> {
        self.entries.remove(&address)
    }

    /// With no memory for its entry, the array counts as freed.
    pub fn put_back(&mut self, address: usize, entry: Entry) {
        if self.entries.try_reserve(1).is_ok() {
            self.entries.insert(address, entry);
        } else {
            self.hold(entry.site, entry.size, 0);
        }
    }

    /// Puts back an array that has a new size, and says where it was made.
    pub fn resized(&mut self, address: usize, old: Entry, size: usize) -> Site {
        let (birth, site) = (Birth::of(size), old.site);
        let figures = self.hold(site, old.size, size);
        figures.tiny_arrays += u64::from(birth.is_none());
        figures.tiny_arrays -= u64::from(old.birth.is_none());
        self.put_back(address, Entry { size, birth, ..old });
        site
    }

    /// Has the stack hold `new` bytes in place of `old`.
    fn hold(&mut self, site: Site, old: usize, new: usize) -> &mut Figures {
        let index = site.stack.0 as usize;
        if index >= self.accounts.len() {
            self.accounts.resize(index + 1, Account::default());
        }
        let account = self.accounts[index].settle(self.peak);
        let small = |size| if size < LARGE { size } else { 0 };
        account.small_bytes = account.small_bytes - small(old) + small(new);
        self.small_bytes = self.small_bytes - small(old) + small(new);
        let figures = &mut account.figures;
        figures.held_bytes = figures.held_bytes - old as u64 + new as u64;
        figures.allocated_bytes += new.saturating_sub(old) as u64;
        self.held = self.held - old + new;
        self.peak = self.peak.max(self.held);
        figures
    }

    /// What each stack holds in arrays under [`LARGE`].
    pub fn small(&self) -> impl Iterator<Item = (StackId, usize)> {
        let bytes = self.accounts.iter().map(|account| account.small_bytes);
        (0..)
            .map(StackId)
            .zip(bytes)
            .filter(|&(_, bytes)| bytes > 0)
    }

    /// Of each stack that has made an array.
    pub fn figures(&mut self) -> Vec<(StackId, Figures)> {
        let accounts = self.accounts.iter_mut();
        let figures = accounts.map(|account| account.settle(self.peak).figures);
        let all = (0..).map(StackId).zip(figures);
        all.filter(|(_, figures)| figures.arrays > 0).collect()
    }
}
