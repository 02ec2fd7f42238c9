//! The process's memory at one moment, and who held it.

use std::ffi::c_ulong;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::lines::StackId;

/// Python's number for a thread.
pub(crate) type ThreadId = c_ulong;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Owner {
    Stack(StackId),
    /// Whatever the next inspection finds this thread to be running.
    Thread(ThreadId),
    /// Whatever it finds the busiest thread to be running.
    Busiest,
}

impl Owner {
    pub fn is_placed(self) -> bool {
        matches!(self, Self::Stack(_))
    }
}

/// Resident memory that is charged to one owner.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Share {
    pub bytes: u64,
    /// The part that is known only from the growth of the process.
    pub estimated: u64,
}

impl AddAssign for Share {
    fn add_assign(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.estimated += other.estimated;
    }
}

/// The size of the process.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// Since the profile began.
    pub seconds: f64,
    /// The memory that the kernel cannot drop, and that no other process of the profile counts.
    pub resident: u64,
    /// The part that is free, and that an allocator keeps for reuse.
    pub cached: u64,
}

impl Usage {
    /// The peak is the moment when this is highest.
    pub fn in_use(self) -> u64 {
        self.resident.saturating_sub(self.cached)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Measurement {
    pub usage: Usage,
    /// Largest first.
    pub shares: Vec<(Owner, Share)>,
}

impl Share {
    /// What it has grown by, or nothing.
    pub fn since(self, earlier: Self) -> Self {
        let bytes = self.bytes.saturating_sub(earlier.bytes);
        let estimated = self.estimated.saturating_sub(earlier.estimated).min(bytes);
        Self { bytes, estimated }
    }
}

impl Measurement {
    pub fn owners(&mut self) -> impl Iterator<Item = &mut Owner> {
        self.shares.iter_mut().map(|(owner, _)| owner)
    }
}
