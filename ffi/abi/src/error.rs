//! Why a heap, handler or buffer could not be made: a code and a sentence, kept for each thread.

use core::cell::Cell;
use core::ffi::{c_char, c_int};
use core::fmt;
use std::io::Write;

use ndalloc::HeapError;
use ndalloc::array::{Error, MAX_DIMS};

/// The `NDALLOC_ERROR_*` codes.
pub mod code {
    use super::c_int;

    /// Nothing has failed on this thread.
    pub const NONE: c_int = 0;
    /// The heap or the handler refused.
    pub const NO_MEMORY: c_int = 1;
    /// An argument makes no sense.
    pub const INVALID: c_int = 2;
    /// No view has the shape asked for.
    pub const NEEDS_COPY: c_int = 3;
    /// DLPack and buffers cannot both express the array.
    pub const UNSUPPORTED: c_int = 4;
    /// The CPU cannot reach the memory, and there is no driver, or the driver failed.
    pub const DEVICE: c_int = 5;
}

/// Enough for the longest message with the longest numbers. The buffer is fixed so that reporting
/// "out of memory" needs no allocation.
const MESSAGE_ROOM: usize = 112;

thread_local! {
    static CODE: Cell<c_int> = const { Cell::new(code::NONE) };
    /// Always ends with a NUL.
    static MESSAGE: Cell<[u8; MESSAGE_ROOM]> = const { Cell::new([0; MESSAGE_ROOM]) };
}

/// A failure that has been recorded for the thread.
pub(crate) struct Failed(());

impl Failed {
    #[cold]
    fn record(code: c_int, message: fmt::Arguments) -> Self {
        let mut text = [0; MESSAGE_ROOM];
        // The write fails only if the message is too long, and a truncated message is still useful.
        let _ = (&mut text[..MESSAGE_ROOM - 1]).write_fmt(message);
        CODE.set(code);
        MESSAGE.set(text);
        Self(())
    }

    /// For arguments that Rust's types would have ruled out.
    pub(crate) fn invalid(message: fmt::Arguments) -> Self {
        Self::record(code::INVALID, message)
    }

    #[cold]
    pub(crate) fn null(what: &str) -> Self {
        Self::invalid(format_args!("the pointer to {what} is null"))
    }

    #[cold]
    pub(crate) fn too_many_dims(ndim: usize) -> Self {
        Self::invalid(format_args!(
            "{ndim} dimensions are too many: the most is {MAX_DIMS}"
        ))
    }
}

impl From<Error> for Failed {
    #[cold]
    fn from(error: Error) -> Self {
        let code = match error {
            Error::OutOfMemory { .. } => code::NO_MEMORY,
            Error::NeedsCopy => code::NEEDS_COPY,
            Error::NotOnHost { .. } | Error::Driver { .. } => code::DEVICE,
            Error::DlpackVersion { .. }
            | Error::DlpackDevice { .. }
            | Error::DlpackType { .. }
            | Error::NoDlpackType { .. }
            | Error::FractionalStride { .. }
            | Error::LegacyReadOnly => code::UNSUPPORTED,
            _ => code::INVALID,
        };
        Self::record(code, format_args!("{error}"))
    }
}

impl From<HeapError> for Failed {
    #[cold]
    fn from(error: HeapError) -> Self {
        let code = match error {
            HeapError::OutOfMemory => code::NO_MEMORY,
            _ => code::INVALID,
        };
        Self::record(code, format_args!("{error}"))
    }
}

/// The pointer that `work` gives, or null if it fails.
#[inline(always)]
pub(crate) fn or_null<T>(work: impl FnOnce() -> Result<*mut T, Failed>) -> *mut T {
    work().unwrap_or_default()
}

/// The [`code`] of this thread's last failure.
pub extern "C" fn ndalloc_error_code() -> c_int {
    CODE.get()
}

/// The sentence for this thread's last failure, valid until the thread ends.
pub extern "C" fn ndalloc_error_message() -> *const c_char {
    MESSAGE.with(|message| message.as_ptr().cast())
}
