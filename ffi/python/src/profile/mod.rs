//! Records which lines allocate NumPy's arrays. `ndalloc._profile` presents the result.

mod export;
mod ledger;
pub(crate) mod running;
mod timeline;

pub(crate) use export::{profile_chart, profile_pprof};
pub(crate) use ledger::Figures;
pub(crate) use running::{allocated, freeing, is_running, resize};
pub(crate) use timeline::Sample;
