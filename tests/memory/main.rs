//! Ordinary programs meet no cliff that glibc does not have, and what RSS says is true for the machine.
//!
//! Most tests run the same work on glibc and on ndalloc, each in a new process, and compare bytes or
//! page faults. How long things take is for `benches/run memory`.

#![cfg(all(
    target_os = "linux",
    target_env = "gnu",
    target_pointer_width = "64",
    not(ndalloc_posix)
))]

#[path = "../common/mod.rs"]
mod common;

mod barely_used;
mod block;
mod compare;
mod forks;
mod growth;
mod kernel;
mod locked;
mod madvise;
mod neighbours;
mod rest;
mod threads;
mod zeroed;
