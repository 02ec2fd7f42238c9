//! Why a tool could not be started.

use crate::policy::tracking::{MAX_HOOKS, MAX_INTERVAL};
use std::fmt;

/// Why a hook could not be added, or a profile started.
///
/// ```
/// use ndalloc::track::{Error, HeapProfile};
///
/// assert_eq!(HeapProfile::with_interval(0).err(), Some(Error::BadInterval));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// There are 16 hooks already.
    TooManyHooks,
    /// Another [`HeapProfile`](super::HeapProfile) is running.
    ProfileRunning,
    /// The sampling interval is 0, or more than 64 MiB.
    BadInterval,
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::TooManyHooks => write!(formatter, "there are {MAX_HOOKS} hooks already"),
            Self::ProfileRunning => write!(formatter, "another heap profile is running"),
            Self::BadInterval => write!(
                formatter,
                "the sampling interval must be from 1 to {MAX_INTERVAL} bytes"
            ),
        }
    }
}

impl std::error::Error for Error {}
