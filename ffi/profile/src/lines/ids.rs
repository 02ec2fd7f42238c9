//! Lines, and the numbers that stand for lines and stacks.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// A line of Python.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    /// The path, or a name such as `<string>`.
    pub file: OsString,
    /// Counted from 1.
    pub number: u32,
    /// The function that it is in.
    pub function: OsString,
    pub(crate) is_users: bool,
}

/// Small numbers, counted up from zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LineId(pub(super) u32);

impl LineId {
    /// The thread runs no Python code, or does not hold the GIL.
    pub const NATIVE: Self = Self(0);
    /// Any line that the table has no room for.
    pub const OTHER: Self = Self(1);
    /// An import that no line of the user's asked for, as when a worker starts.
    pub const IMPORTS: Self = Self(2);
    pub(super) const FIRST: u32 = 3;
}

/// Small numbers, counted up from zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StackId(pub u32);

impl StackId {
    pub(super) const NATIVE: Self = Self(0);
    pub(super) const FIRST: u32 = 1;
}
