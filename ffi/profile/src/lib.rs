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

mod api;
mod lines;
mod os;
mod recorder;
mod report;
mod session;
mod snapshot;
mod throttle;

pub use api::add_to;
pub use lines::{Libraries, Line, LineId, Lines, Tool};
pub use os::python_symbol;
pub use session::events::{Kind, allocate, free, resize};
pub use session::running::is_running;
