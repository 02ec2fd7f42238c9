//! For a system that has no `fork`, and may have no clock.

pub(crate) use super::at_exit as at_load;
pub(crate) use crate::os::absent::on_fork;

pub(super) fn now() -> std::time::Duration {
    std::time::Duration::ZERO
}

pub(crate) fn process_id() -> usize {
    1
}
