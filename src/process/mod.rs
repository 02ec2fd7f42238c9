//! The process's one heap, and how it deals with threads, forks, other copies of ndalloc, tools and the
//! background thread.

// From the top. Each uses only those listed after it.

mod load;

mod fork;

pub(crate) mod control;
pub(crate) mod loans;

mod calls;

pub(crate) mod attach;

mod start;

pub(crate) mod sweeper;

mod background;

pub(crate) mod forward;
pub(crate) mod overdraft;

pub(crate) mod route;

mod bitmap;
pub(crate) mod host;
pub(crate) mod thread;

pub(crate) use calls::{allocate, free, limit, reallocate};
pub use load::on_load;
pub(crate) use route::FAST;
#[cfg(feature = "track")]
pub(crate) use route::{heap, is_checked, lists_leaks};
#[cfg(feature = "track")]
pub(crate) use start::on_new_process;
pub(crate) use start::start;
