//! Workloads that each stress one pattern of allocation, and do little else.

mod large;
mod small;
mod threads;

pub const ALL: &[crate::Workload] = &[
    ("pair", small::pair),
    ("pair-mixed", small::pair_mixed),
    ("batch", small::batch),
    ("aligned", small::aligned),
    ("tree", small::tree),
    ("maps", small::maps),
    ("churn", small::churn),
    ("aged-heap", small::aged_heap),
    ("big-heap", small::big_heap),
    ("churn-wide", large::churn_wide),
    ("drift", large::drift),
    ("grow-many", large::grow_many),
    ("grow-one", large::grow_one),
    ("temporaries", large::temporaries),
    ("zeroed-dense", large::zeroed_dense),
    ("zeroed-sparse", large::zeroed_sparse),
    ("producer-consumer", threads::producer_consumer),
    ("short-threads", threads::short_threads),
    ("64-threads", threads::many_threads),
];
