//! Replaces `elf.rs` on systems where a library's calls cannot be redirected. Nothing is ever
//! found.

use std::ffi::CStr;
use std::path::Path;

pub(crate) const CAN_REDIRECT: bool = false;

pub(crate) enum Loaded {}

impl Loaded {
    pub fn at(_path: &Path) -> Option<Self> {
        None
    }

    pub fn symbol(&self, _name: &CStr) -> Option<usize> {
        match *self {}
    }
}

pub(crate) fn symbol_size(_address: usize) -> Option<usize> {
    None
}

pub(crate) fn is_called_from(_code: &std::ops::Range<usize>) -> bool {
    false
}

pub(crate) fn around_forks(_before: extern "C" fn(), _after: extern "C" fn()) {}

pub(crate) enum Got {}

impl Got {
    pub unsafe fn of(_address: usize) -> Option<Self> {
        None
    }

    pub fn slots(&self, _name: &CStr, _function: usize) -> Option<Vec<Slot>> {
        match *self {}
    }
}

pub(crate) enum Slot {}

impl Slot {
    pub unsafe fn redirect(&self, _function: *const ()) -> Option<()> {
        match *self {}
    }
}
