//! What a thread remembers between an allocation and its error.
//!
//! It is one small variable, because glibc gives a module fast TLS only if it needs 512 bytes or less.

use std::cell::Cell;
use std::sync::{Arc, Weak};

use ndalloc::track::budget::Scope;

use super::cap::{Cap, Refusal};

#[derive(Default)]
pub(super) struct Thread {
    /// Why its last request failed, until the library makes its exception.
    pub refusal: Cell<Option<Box<Refusal>>>,
    /// The cap that it last passed. Without one, that is the process's.
    pub passed: Cell<Weak<Cap>>,
    /// On a library's thread, keeps alive the scope that the heap was last given.
    pub scope: Cell<Option<Arc<Scope>>>,
}

/// None while the thread exits.
pub(super) fn with<T>(access: impl FnOnce(&Thread) -> T) -> Option<T> {
    thread_local! {
        static THREAD: Thread = Thread::default();
    }
    THREAD.try_with(access).ok()
}
