//! Lines for standard error, written without allocating.

use super::port;
use std::fmt::Arguments;
use std::io::{Cursor, Write};

/// Writes one line, cut short if it is very long.
#[cold]
pub(crate) fn warn(message: Arguments) {
    let mut line = [0; 512];
    let room = line.len() - 1;
    let mut cursor = Cursor::new(&mut line[..room]);
    let _ = write!(cursor, "ndalloc: {message}");
    let length = cursor.position() as usize;
    line[length] = b'\n';
    port::write_error(&line[..=length]);
}

/// Stops the program, because going on would corrupt memory.
#[cold]
pub(crate) fn fatal(message: Arguments) -> ! {
    warn(message);
    std::process::abort()
}
