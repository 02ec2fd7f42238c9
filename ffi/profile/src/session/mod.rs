//! A running profile: the hooks that feed its recorder, its threads, and the files that it writes.
//!
//! Two threads serve a profile. The *watcher* measures the process and saves files. It never needs
//! the GIL, so a job that is killed inside one long call still leaves a report. That is also why the
//! report is written in Rust. The *inspector* waits for the GIL to read the other threads' frames.

pub(crate) mod events;
pub(crate) mod fork;
mod free_lists;
mod inspector;
pub(crate) mod lifecycle;
mod mailbox;
mod objects;
mod polling;
pub(crate) mod running;
mod sampler;
pub(crate) mod saver;
mod signal;
pub(crate) mod threads;
