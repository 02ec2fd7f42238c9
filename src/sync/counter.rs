//! Figures and hints that any thread may read or change.
//!
//! They guard no other memory, so every access is `Relaxed`. Loom does not see them: trying each stale
//! value of each would make a model endless.

use super::audit;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub(crate) struct Counter(AtomicUsize);

impl Counter {
    pub(crate) const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    fn written(&self) -> &AtomicUsize {
        audit::note_write(self);
        &self.0
    }

    #[inline]
    pub(crate) fn get(&self) -> usize {
        self.0.load(Relaxed)
    }

    /// The value, or 0 if it is negative. That can happen to a sum whose changes arrive out of
    /// order, or one of whose changes a fork has cut off.
    #[inline]
    pub(crate) fn level(&self) -> usize {
        self.get().cast_signed().max(0).cast_unsigned()
    }

    #[inline]
    pub(crate) fn set(&self, value: usize) {
        self.written().store(value, Relaxed);
    }

    /// The result is the old value.
    pub(crate) fn swap(&self, value: usize) -> usize {
        self.written().swap(value, Relaxed)
    }

    /// Sets it to 0, with no write if it is 0 already. The result is the old value.
    #[inline]
    pub(crate) fn take(&self) -> usize {
        if self.get() == 0 { 0 } else { self.swap(0) }
    }

    /// Adds `new - old`, which may be negative.
    #[inline]
    pub(crate) fn shift(&self, old: usize, new: usize) {
        if old != new {
            self.written().fetch_add(new.wrapping_sub(old), Relaxed);
        }
    }

    #[inline]
    pub(crate) fn add(&self, amount: usize) {
        self.shift(0, amount);
    }

    #[inline]
    pub(crate) fn sub(&self, amount: usize) {
        self.shift(amount, 0);
    }

    /// Adds `amount`, unless the sum would be over `most`.
    pub(crate) fn add_within(&self, amount: usize, most: usize) -> bool {
        let add = |value: usize| value.checked_add(amount).filter(|&sum| sum <= most);
        amount == 0 || self.written().fetch_update(Relaxed, Relaxed, add).is_ok()
    }

    /// Raises it to `value`, with no write if it is there already. The result is the old value.
    #[inline]
    pub(crate) fn raise(&self, value: usize) -> usize {
        match self.get() {
            old if old >= value => old,
            _ => self.written().fetch_max(value, Relaxed),
        }
    }
}
