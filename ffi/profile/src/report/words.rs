//! How figures and names read.

use std::ffi::OsStr;
use std::fmt::Write;

pub(super) const MIB: u64 = 1 << 20;

pub(super) fn size(bytes: u64) -> String {
    let mut amount = bytes as f64;
    if bytes < 1024 {
        return format!("{bytes} B");
    }
    for unit in ["KiB", "MiB", "GiB", "TiB"] {
        amount /= 1024.0;
        if amount < 1023.95 {
            return format!("{amount:.1} {unit}");
        }
    }
    format!("{:.1} PiB", amount / 1024.0)
}

/// With commas between the thousands.
pub(super) fn count(number: u64) -> String {
    match number {
        ..1000 => number.to_string(),
        _ => format!("{},{:03}", count(number / 1000), number % 1000),
    }
}

/// Innermost first.
pub(super) fn callers(places: &[&str]) -> String {
    match places {
        [] => "with no caller of yours".into(),
        [first, _, _, .., last] => format!("from {first}, ... from {last}"),
        _ => format!("from {}", places.join(", from ")),
    }
}

/// With control characters and undecodable bytes spelled out as Python would, so that no terminal
/// obeys them.
pub(super) fn printable(text: impl AsRef<OsStr>) -> String {
    let mut shown = String::new();
    for chunk in text.as_ref().as_encoded_bytes().utf8_chunks() {
        for each in chunk.valid().chars() {
            _ = match u32::from(each) {
                code if each.is_control() => write!(shown, "\\x{code:02x}"),
                // These break the line, or change the direction of the text.
                code @ (0x200e | 0x200f | 0x2028..=0x202e | 0x2066..=0x2069) => {
                    write!(shown, "\\u{code:04x}")
                }
                _ => shown.write_char(each),
            };
        }
        for byte in chunk.invalid() {
            _ = write!(shown, "\\udc{byte:02x}");
        }
    }
    shown
}

/// Printable, and at most `width` characters long.
pub(super) fn shortened(text: &str, width: usize) -> String {
    let text = printable(text);
    match text.chars().count() > width {
        true => text.chars().take(width - 3).chain("...".chars()).collect(),
        false => text,
    }
}
