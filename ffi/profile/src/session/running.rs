//! The sessions that are running. There are several if one profile is inside another.
//!
//! A session is never freed, only emptied, because any thread may be about to use it. A forked child
//! forgets its parent's sessions, whose locks may be held by threads that the child does not have.

use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::*};

use super::threads::Session;

pub(crate) const MOST_SESSIONS: usize = 8;

/// Set with `Release` and read with `Acquire`, so that a session is seen whole.
static SLOTS: [AtomicPtr<Session>; MOST_SESSIONS] =
    [const { AtomicPtr::new(ptr::null_mut()) }; MOST_SESSIONS];
/// A bit for each slot that is in use. It guards no other memory.
static USED: AtomicUsize = AtomicUsize::new(0);

/// Whether a profile is recording.
#[inline]
pub fn is_running() -> bool {
    USED.load(Relaxed) != 0
}

pub(super) fn sessions() -> impl Iterator<Item = &'static Session> {
    let slots = SLOTS
        .iter()
        .take((usize::BITS - USED.load(Relaxed).leading_zeros()) as usize);
    // SAFETY: each is null or a session, and those are never freed.
    slots.filter_map(|slot| unsafe { slot.load(Acquire).as_ref() })
}

/// False if there is no room.
pub(super) fn add(session: &'static Session) -> bool {
    let (null, session) = (ptr::null_mut(), ptr::from_ref(session).cast_mut());
    let claim = |slot: &AtomicPtr<_>| {
        slot.compare_exchange(null, session, Release, Relaxed)
            .is_ok()
    };
    let index = SLOTS.iter().position(claim);
    index
        .inspect(|index| _ = USED.fetch_or(1 << index, Relaxed))
        .is_some()
}

pub(super) fn remove(session: &Session) {
    if let Some(index) = SLOTS
        .iter()
        .position(|slot| ptr::eq(slot.load(Relaxed), session))
    {
        USED.fetch_and(!(1 << index), Relaxed);
        SLOTS[index].store(ptr::null_mut(), Release);
    }
}
