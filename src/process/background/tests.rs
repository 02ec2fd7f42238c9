//! The background thread under a fake clock, and under loom.
