//! What a user can set, and how it is read from the environment.

mod names;
mod parse;

#[cfg(feature = "track")]
pub(crate) use parse::{Checks, parse_checks};
pub use parse::{SettingError, parse_idle, parse_size, parse_switch};

use crate::os;
use crate::policy::{CACHE_SHARE, DEFAULT_IDLE_TIME};
use std::ffi::CStr;
use std::time::Duration;

/// One setting with its value. `None` is no limit, or never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Setting {
    Limit(Option<usize>),
    CacheLimit(Option<usize>),
    IdleTime(Option<Duration>),
    HelperThread(bool),
    HugePages(bool),
}

impl Setting {
    /// The defaults for a process that may use `memory` bytes.
    pub(crate) fn defaults(memory: usize) -> [Self; 5] {
        [
            Self::Limit(None),
            Self::CacheLimit(Some(memory / CACHE_SHARE)),
            Self::IdleTime(Some(DEFAULT_IDLE_TIME)),
            Self::HelperThread(true),
            Self::HugePages(true),
        ]
    }

    /// The defaults, and then what the environment says.
    pub(crate) fn at_start() -> impl Iterator<Item = Self> {
        names::warn_of_unknown();
        let memory = os::memory_size();
        let size = |text: &str| parse_size(text, memory);
        let given = [
            variable(c"NDALLOC_LIMIT", size).map(Self::Limit),
            variable(c"NDALLOC_CACHE_LIMIT", size).map(Self::CacheLimit),
            variable(c"NDALLOC_IDLE_MS", parse_idle).map(Self::IdleTime),
            variable(c"NDALLOC_HELPER_THREAD", parse_switch).map(Self::HelperThread),
            variable(c"NDALLOC_HUGE_PAGES", parse_switch).map(Self::HugePages),
        ];
        let given = given.into_iter().flatten();
        Self::defaults(memory).into_iter().chain(given)
    }
}

/// The value of a variable. A blank one counts as unset, and one that makes no sense gets a warning.
pub(crate) fn variable<T>(
    name: &CStr,
    parse: impl Fn(&str) -> Result<T, SettingError>,
) -> Option<T> {
    /// The most of a bad value that a warning shows, which leaves room in the line for the accepted
    /// forms.
    const SHOWN_BYTES: usize = 48;

    let read = |bytes: &[u8]| {
        if bytes.trim_ascii().is_empty() {
            return None;
        }
        let warn = |error: &SettingError| {
            let name = name.to_bytes().escape_ascii();
            let value = bytes[..bytes.len().min(SHOWN_BYTES)].escape_ascii();
            os::warn(format_args!("ignoring {name}=\"{value}\": {error}"));
        };
        let text = str::from_utf8(bytes).unwrap_or_default();
        parse(text).inspect_err(warn).ok()
    };
    os::find_variable(|found, bytes| (found == name.to_bytes()).then(|| read(bytes)))?
}
