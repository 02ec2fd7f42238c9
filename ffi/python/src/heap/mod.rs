//! `ndalloc.Heap`, and the scopes that put arrays and tensors in one.

mod buffer;
mod class;
mod handler;
mod plain;
mod scope;
mod source;
pub(crate) mod tensors;

pub(crate) use class::Heap;
pub(crate) use handler::is_in_scope;
pub(crate) use scope::Entered;
