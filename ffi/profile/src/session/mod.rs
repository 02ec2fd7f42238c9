//! A running profile: the hooks that feed its recorder, its threads, and the files that it writes.

pub(crate) mod events;
mod inspector;
mod mailbox;
mod objects;
pub(crate) mod running;
pub(crate) mod saver;
mod signal;
pub(crate) mod threads;
