//! A doubly linked list that runs through the records themselves.
//!
//! Always, even half-way through a change: the list can be walked from its front.

use super::Record;
use crate::sync::{Cell, Recover, order_writes};

/// A record's place in one list.
pub(crate) struct Links<T> {
    previous: Cell<Option<Record<T>>>,
    next: Cell<Option<Record<T>>>,
}

impl<T> Links<T> {
    pub(crate) fn new() -> Self {
        Self {
            previous: Cell::new(None),
            next: Cell::new(None),
        }
    }
}

/// A record that can be in a list. `KIND` tells its links apart if it has several.
pub(crate) trait Linked<const KIND: u8 = 0>: Sized {
    fn links(&self) -> &Links<Self>;
}

pub(crate) struct List<T, const KIND: u8 = 0> {
    front: Option<Record<T>>,
    back: Option<Record<T>>,
}

impl<T: Linked<KIND>, const KIND: u8> List<T, KIND> {
    pub(crate) const fn new() -> Self {
        Self {
            front: None,
            back: None,
        }
    }

    pub(crate) fn front(&self) -> Option<Record<T>> {
        self.front
    }

    /// The record after one that is in a list.
    pub(crate) fn after(record: Record<T>) -> Option<Record<T>> {
        record.links().next.get()
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Record<T>> {
        std::iter::successors(self.front, |&record| Self::after(record))
    }

    pub(crate) fn push_front(&mut self, record: Record<T>) {
        self.join(Some(record), self.front);
        self.join(None, Some(record));
    }

    pub(crate) fn push_back(&mut self, record: Record<T>) {
        let last = self.back;
        self.join(Some(record), None);
        self.join(last, Some(record));
    }

    pub(crate) fn pop_front(&mut self) -> Option<Record<T>> {
        self.front.inspect(|&record| self.remove(record))
    }

    /// `record` is in this list.
    pub(crate) fn remove(&mut self, record: Record<T>) {
        let links = record.links();
        self.join(links.previous.get(), links.next.get());
    }

    /// Makes `second` follow `first`. `None` stands for the list's own ends.
    #[inline]
    fn join(&mut self, first: Option<Record<T>>, second: Option<Record<T>>) {
        match first {
            Some(first) => first.links().next.set(second),
            None => self.front = second,
        }
        match second {
            Some(second) => second.links().previous.set(first),
            None => self.back = first,
        }
        order_writes();
    }
}

impl<T: Linked<KIND>, const KIND: u8> Recover for List<T, KIND> {
    fn recover(&mut self) {
        self.back = self.iter().fold(None, |previous, record| {
            record.links().previous.set(previous);
            Some(record)
        });
    }
}
