//! A time that fits in an atomic.

use std::sync::LazyLock;
use std::time::Instant;

/// Since the first call.
pub(crate) fn nanoseconds() -> u64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as u64
}
