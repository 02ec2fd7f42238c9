//! For a system that has no `fork`.

pub(crate) use super::at_exit as at_load;
pub(crate) use crate::os::absent::on_fork;

pub(crate) fn process_id() -> usize {
    1
}
