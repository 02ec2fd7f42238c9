//! The environment, as UTF-8.

use super::keeping_errno;
use std::{ptr, slice};
use windows_sys::Win32::Globalization::{CP_UTF8, WideCharToMultiByte};
use windows_sys::Win32::System::Environment::{FreeEnvironmentStringsW, GetEnvironmentStringsW};

/// A variable is cut to this many UTF-16 units, which is far more than any setting needs.
const LONGEST: usize = 512;

/// Calls `visit` with the name and value of each variable, until it returns `Some`. Windows ignores
/// the case of names, so they are passed in capitals.
pub(crate) fn find_variable<T>(mut visit: impl FnMut(&[u8], &[u8]) -> Option<T>) -> Option<T> {
    // SAFETY: `GetEnvironmentStringsW` returns null or a private copy, which holds NUL-terminated
    // strings and ends with an empty one. We stop there, and free the copy once.
    keeping_errno(|| unsafe {
        let block = ptr::NonNull::new(GetEnvironmentStringsW())?.as_ptr();
        let (mut next, mut found) = (block, None);
        while *next != 0 && found.is_none() {
            let length = (0..).take_while(|&index| *next.add(index) != 0).count();
            found = visit_entry(slice::from_raw_parts(next, length.min(LONGEST)), &mut visit);
            next = next.add(length + 1);
        }
        FreeEnvironmentStringsW(block);
        found
    })
}

fn visit_entry<T>(entry: &[u16], visit: impl FnOnce(&[u8], &[u8]) -> Option<T>) -> Option<T> {
    let mut text = [0; 3 * LONGEST];
    let (from, to) = (entry.len() as i32, text.len() as i32);
    // SAFETY: both buffers are as long as the call is told.
    let length = unsafe {
        WideCharToMultiByte(
            CP_UTF8,
            0,
            entry.as_ptr(),
            from,
            text.as_mut_ptr(),
            to,
            ptr::null(),
            ptr::null_mut(),
        )
    };
    let mut parts = text[..length as usize].splitn_mut(2, |&byte| byte == b'=');
    let name = parts.next()?;
    name.make_ascii_uppercase();
    visit(name, parts.next()?)
}
