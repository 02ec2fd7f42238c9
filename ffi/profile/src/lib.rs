//! Finds which lines hold the process's memory. `ndalloc._profile` starts it.
//!
//! | memory | size from | line from |
//! |---|---|---|
//! | NumPy's arrays | the request | the thread's frames at the time |
//! | large blocks of Python, PyTorch, Arrow and Numba | the request | the same, or else the next inspection |
//! | their small blocks | a sample of the requests | the thread's frames at the time |
//! | all the rest | the resident memory that is left over | the next inspection |
//!
//! Each module uses only those listed below it:
//!
//! ```text
//! api                    the classes that Python sees
//! session                the allocators' hooks, the threads, and the files
//! report                 tables, the page and pprof
//! recording, snapshot    one process's figures, while they change and as a copy
//! recorder               the figures themselves
//! lines, sharing         Python's stacks; pages that several processes map
//! allocator, os, clock, lock, throttle
//! ```

mod allocator;
mod api;
mod clock;
mod lines;
mod lock;
mod os;
mod recorder;
mod recording;
mod report;
mod session;
mod sharing;
mod snapshot;
mod throttle;

pub use allocator::{Allocator, Allocators, Context};
pub use api::add_to;
pub use lines::{Libraries, Line, LineId, Lines};
pub use os::python_symbol;
pub use session::events::{Kind, allocate, free, resize};
pub use session::running::is_running;
