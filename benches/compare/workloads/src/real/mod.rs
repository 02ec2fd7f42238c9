//! Published crates, at the work they were written for. Input is generated before timing starts.

mod compute;
mod documents;
mod input;
mod tiles;

use std::hash::{DefaultHasher, Hash, Hasher};

pub const ALL: &[crate::Workload] = &[
    ("serde_json", documents::json),
    ("toml_edit", documents::toml),
    ("yaml-rust2", documents::yaml),
    ("xmltree", documents::xml),
    ("pulldown-cmark", documents::markdown),
    ("syn", documents::rust),
    ("regex", compute::regex),
    ("csv", compute::csv),
    ("num-bigint", compute::bigint),
    ("rpds", compute::persistent_map),
    ("ndarray", compute::heat),
    ("rayon", compute::index),
];

pub const THREADED: &[crate::Workload] = &[("rayon-ndarray", tiles::filter)];

/// Does a job `count` times, and digests its results.
fn repeat<T: Hash>(count: usize, mut job: impl FnMut() -> T) -> u64 {
    let mut hasher = DefaultHasher::new();
    (0..count).for_each(|_| job().hash(&mut hasher));
    hasher.finish()
}
