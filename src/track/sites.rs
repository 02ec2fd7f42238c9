//! Where calls come from: taking a thread's stack, and storing each distinct one once.
//!
//! Nothing here uses the heap.

use crate::meta::{AddressTable, Mapped};
use crate::os::keeping_errno;
use crate::policy::tracking::MAX_DEPTH;
use crate::sync::Lock;
use std::fmt;
use std::hash::{DefaultHasher, Hasher};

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

/// A trie with a word on each edge, in which stacks share their outer frames. It gives each site's
/// parent and innermost word. No other lock is taken under this one.
static SITES: Lock<AddressTable<(Site, usize)>> = Lock::new(AddressTable::new());

/// An [`Origin`] that has been stored for good. It is a hash of the origin.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Site(pub(super) usize);

impl Site {
    /// The root of all stacks, and so the empty one.
    pub(super) const UNKNOWN: Self = Self(0);
    /// The root of all texts.
    const TEXT: Self = Self(1);

    /// A key for this site and a word together. It is never that of a root.
    pub(super) fn key_with(self, word: usize) -> usize {
        let mut hasher = DefaultHasher::new();
        hasher.write_u128((self.0 as u128) << 64 | word as u128);
        hasher.finish() as usize | 2
    }

    /// If the system has no memory to store it, the origin is cut short.
    pub(super) fn of(origin: &Origin) -> Self {
        let root = [Self::UNKNOWN, Self::TEXT][usize::from(origin.is_text)];
        let child = |parent: Self, &word: &usize| Self(parent.key_with(word));
        let site = origin.words().iter().rfold(root, child);
        if SITES.lock().get(site.0).is_none() {
            origin.words().iter().rfold(root, |parent, word| {
                let child = child(parent, word);
                let mut sites = AddressTable::lock_with_room(&SITES, |sites| sites, &Mapped);
                if sites.get(child.0).is_none() {
                    sites.insert(child.0, (parent, *word));
                }
                child
            });
        }
        site
    }

    pub(super) fn origin(mut self) -> Origin {
        let (mut origin, sites) = (Origin::UNKNOWN, SITES.lock());
        while let Some((parent, _)) = sites.get(self.0).filter(|&(_, word)| origin.push(word)) {
            self = parent;
        }
        origin.is_text = self == Self::TEXT;
        origin
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_comes_back_as_it_was_stored_up_to_the_limit() {
        let round_trip = |write: fn(&mut dyn fmt::Write)| {
            let site = Site::of(&Origin::written_by(write).unwrap());
            site.origin().text().unwrap()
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
        let stacks: [&[usize]; 5] = [&[1, 2, 3], &[2, 3], &[1, 2], &[], &[1, 2, 3]];
        let stored = stacks.map(|stack| {
            let mut origin = Origin::UNKNOWN;
            stack.iter().for_each(|&word| assert!(origin.push(word)));
            Site::of(&origin)
        });
        assert!(stored[0] == stored[4]);
        for (site, stack) in stored.into_iter().zip(stacks) {
            assert_eq!(site.origin().words(), stack);
            assert_eq!(site.origin().text(), None);
        }
    }
}
