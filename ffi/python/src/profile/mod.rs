//! Finds which lines hold the process's memory. `ndalloc._profile` starts it.
//!
//! | memory | size from | line from |
//! |---|---|---|
//! | NumPy's arrays, and large Python objects | the request | the thread's frames at the time |
//! | large blocks of PyTorch, Arrow and Numba | the request | the same, or else the next look |
//! | all the rest | the resident memory that is left over | the next look |
//!
//! Two threads serve a profile. The *watcher* takes samples and saves files. It never needs the GIL,
//! so a job that is killed inside one long call still leaves a report. That is also why the report
//! is written in Rust. The *inspector* waits for the GIL to take a *look* at the threads' frames.

mod arrays;
mod blocks;
mod books;
mod estimate;
mod events;
mod family;
mod inspector;
mod moment;
mod objects;
mod pace;
pub(crate) mod report;
pub(crate) mod running;
mod saver;
mod signal;
mod snapshot;
pub(crate) mod threads;
mod timeline;

pub(crate) use events::{Kind, allocate, free, resize};
pub(crate) use running::is_running;
pub(crate) use saver::Role;
