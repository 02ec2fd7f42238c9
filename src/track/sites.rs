//! Where calls come from: taking a thread's stack, and storing each distinct one once.
//!
//! Nothing here uses the heap.

use super::table::{self, Table, has_room, insert, table};
use crate::os::keeping_errno;
use crate::sync::{Lock, Recover};
use std::fmt;

/// Frames beyond this many, counted from the innermost, are left out.
pub(super) const MAX_DEPTH: usize = table::ROOM / 2;

const WORD: usize = size_of::<usize>();

/// Where one call came from: return addresses, innermost first, or else text that a library gave.
pub(super) struct Origin {
    words: [usize; MAX_DEPTH],
    /// In bytes, so that text can end within a word.
    length: usize,
    is_text: bool,
}

impl Origin {
    pub(super) const UNKNOWN: Self = Self {
        words: [0; MAX_DEPTH],
        length: 0,
        is_text: false,
    };

    /// The calling thread's stack, by the unwinding tables, so that it needs no frame pointers.
    #[inline(always)]
    pub(super) fn stack(depth: usize) -> Self {
        let mut origin = Self::UNKNOWN;
        let mut step = |frame: &backtrace::Frame| {
            !frame.ip().is_null() && origin.push(frame.ip().addr()) && origin.length < depth * WORD
        };
        // SAFETY: this skips `backtrace`'s global lock, which only `dbghelp` on 32-bit Windows
        // needs. The other unwinders are thread-safe.
        keeping_errno(|| unsafe { backtrace::trace_unsynchronized(&mut step) });
        origin
    }

    /// What `write` writes, cut short if need be, or `None` if that is nothing.
    pub(super) fn written_by(write: impl FnOnce(&mut dyn fmt::Write)) -> Option<Self> {
        let mut origin = Self::UNKNOWN;
        origin.is_text = true;
        keeping_errno(|| write(&mut origin));
        (origin.length > 0).then_some(origin)
    }

    fn push(&mut self, word: usize) -> bool {
        let place = self.words.get_mut(self.length / WORD);
        let fits = place.map(|place| *place = word).is_some();
        self.length += if fits { WORD } else { 0 };
        fits
    }

    pub(super) fn words(&self) -> &[usize] {
        &self.words[..self.length.div_ceil(WORD)]
    }

    /// `None` for a stack. This allocates.
    pub(super) fn text(&self) -> Option<String> {
        self.is_text.then(|| {
            let bytes = self.words().iter().flat_map(|word| word.to_le_bytes());
            String::from_utf8_lossy(&bytes.filter(|&byte| byte != 0).collect::<Vec<_>>()).into()
        })
    }
}

impl fmt::Write for Origin {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes().take(MAX_DEPTH * WORD - self.length) {
            self.words[self.length / WORD] |= usize::from(byte) << (self.length % WORD * 8);
            self.length += 1;
        }
        Ok(())
    }
}

/// An [`Origin`] that [`Sites`] has stored.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Site(u32);

impl Site {
    /// The root of all stacks, and so the empty one.
    pub(super) const UNKNOWN: Self = Self(u32::MAX);
    /// The root of all texts.
    const TEXT: Self = Self(u32::MAX - 1);
}

/// A trie with a word on each edge, in which stacks share their outer frames.
pub(super) struct Sites {
    children: Table<(Site, usize), Site>,
    parents: Table<Site, (Site, usize)>,
}

impl Sites {
    pub(super) const fn new() -> Self {
        Self {
            children: table(),
            parents: table(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        has_room(&self.children) && has_room(&self.parents)
    }

    /// As [`table::make_room`].
    pub(super) fn make_room<T: Recover>(
        owner: &Lock<T>,
        find: fn(&mut T) -> Option<&mut Self>,
    ) -> bool {
        table::make_room(owner, |owner| Some(&mut find(owner)?.children))
            && table::make_room(owner, |owner| Some(&mut find(owner)?.parents))
    }

    /// A copy that can give origins, but not store them.
    pub(super) fn copy<T: Recover>(owner: &Lock<T>, find: fn(&T) -> Option<&Self>) -> Self {
        Self {
            children: table(),
            parents: table::copy(owner, |owner| Some(&find(owner)?.parents)),
        }
    }

    /// If there is no room to store it, the origin becomes unknown.
    pub(super) fn store(&mut self, origin: &Origin) -> Site {
        let root = [Site::UNKNOWN, Site::TEXT][usize::from(origin.is_text)];
        let site = origin.words().iter().try_rfold(root, |parent, &word| {
            if let Some(&child) = self.children.get(&(parent, word)) {
                return Some(child);
            }
            let child = Some(Site(self.parents.len() as u32)).filter(|&new| new < Site::TEXT)?;
            insert(&mut self.parents, child, (parent, word))?;
            insert(&mut self.children, (parent, word), child)?;
            Some(child)
        });
        site.unwrap_or(Site::UNKNOWN)
    }

    pub(super) fn origin(&self, mut site: Site) -> Origin {
        let mut origin = Origin::UNKNOWN;
        while let Some(&(parent, word)) = self.parents.get(&site) {
            origin.push(word);
            site = parent;
        }
        origin.is_text = site == Site::TEXT;
        origin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roomy() -> Sites {
        let mut sites = Sites::new();
        sites.children.reserve(1000);
        sites.parents.reserve(1000);
        sites
    }

    #[test]
    fn text_comes_back_as_it_was_stored_up_to_the_limit() {
        let mut sites = roomy();
        let mut round_trip = |write: fn(&mut dyn fmt::Write)| {
            let site = sites.store(&Origin::written_by(write).unwrap());
            sites.origin(site).text().unwrap()
        };
        assert_eq!(
            round_trip(|out| _ = write!(out, "é.py:{}", 1234)),
            "é.py:1234"
        );
        let long = round_trip(|out| _ = write!(out, "x{}", "é".repeat(600)));
        assert_eq!(
            long,
            format!("x{}\u{fffd}", "é".repeat(MAX_DEPTH * WORD / 2 - 1))
        );
        assert!(Origin::written_by(|_| ()).is_none());
    }

    #[test]
    fn equal_stacks_are_one_site_and_others_are_not() {
        let mut sites = roomy();
        let stacks: [&[usize]; 5] = [&[1, 2, 3], &[2, 3], &[1, 2], &[], &[1, 2, 3]];
        let stored = stacks.map(|stack| {
            let mut origin = Origin::UNKNOWN;
            stack.iter().for_each(|&word| assert!(origin.push(word)));
            sites.store(&origin)
        });
        assert!(stored[0] == stored[4]);
        for (site, stack) in stored.into_iter().zip(stacks) {
            assert_eq!(sites.origin(site).words(), stack);
            assert_eq!(sites.origin(site).text(), None);
        }
    }
}
