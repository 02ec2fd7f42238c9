//! The functions of `ffi/c/include/ndalloc.h`, which is their manual.
//!
//! They have C's calling convention but no symbols, so linking this crate exports nothing.
//! [`with_functions!`] lists them. `ffi/c` makes its symbols from that list, and `tests/header.rs`
//! checks the C headers against it.

mod arguments;
mod blocks;
mod buffer;
mod counters;
mod create;
mod default_handler;
mod device;
mod dlpack;
mod error;
mod handler;
mod heap;
mod list;
mod settings;
mod view;

pub use blocks::*;
pub use buffer::*;
pub use counters::*;
pub use create::*;
pub use default_handler::*;
pub use device::*;
pub use dlpack::*;
pub use error::*;
pub use handler::*;
pub use heap::*;
pub use settings::*;
pub use view::*;

/// The types that [`with_functions!`] names.
pub mod types {
    pub use crate::arguments::{Callback, RawBuffer};
    pub use crate::{HandlerRef, RawDriver, RawHeap, RawSlice, SizeStats, Stats, ThreadStats};
    pub use core::ffi::{c_char, c_int, c_void};
    pub use ndalloc::array::dlpack::{DLManagedTensor, DLManagedTensorVersioned};
    pub use ndalloc::array::{RawHandler, ScalarHeader};
}

pub use ndalloc::ABI_VERSION;

/// The [`ABI_VERSION`] of the library that is running.
pub extern "C" fn ndalloc_abi_version() -> u32 {
    ABI_VERSION
}
