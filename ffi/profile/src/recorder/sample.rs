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
    /// Whatever the next look finds this thread to be running.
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

/// What one sample finds.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Usage {
    /// Since the profile began.
    pub seconds: f64,
    pub resident: u64,
    /// The part that ndalloc keeps for reuse.
    pub cached: u64,
}

impl Usage {
    /// The RSS less our cache. The peak is the moment when this is highest. The cache does not
    /// count, because it is given back when memory runs short.
    pub fn in_use(self) -> u64 {
        self.resident.saturating_sub(self.cached)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sample {
    pub level: Usage,
    /// Largest first.
    pub shares: Vec<(Owner, Share)>,
}

impl Sample {
    pub fn owners(&mut self) -> impl Iterator<Item = &mut Owner> {
        self.shares.iter_mut().map(|(owner, _)| owner)
    }
}
