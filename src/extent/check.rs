//! The pool's part of the heap checker.

use super::Extents;
use super::huge::is_advised;
use super::policy::Books;
use super::pool::{Extent, State};
use crate::address::{HUGE_PAGE, PAGE, Pages};
use crate::class::Class;
use crate::os::System;
use crate::os::fake::Fake;
use crate::record::Record;

impl Extents<Fake> {
    /// Checks every invariant of the pool, given the bytes that spans say are hollow. The result is the
    /// extents of the large blocks and those of the spans, in address order.
    pub(crate) fn check(&self, hollow: usize) -> (Vec<Pages>, Vec<Pages>) {
        let (pool, map, system) = (self.pool.lock(), &self.space.map, &self.space.system);
        let mut extents = pool.records.records();
        extents.sort_by_key(|extent| extent.pages().start);
        assert!(
            extents
                .windows(2)
                .all(|pair| pair[0].pages().end <= pair[1].pages().start)
        );

        let (mut sums, mut large, mut spans) = (Books::new(), Vec::new(), Vec::new());
        for &extent in &extents {
            let pages = extent.pages();
            assert!(!pages.is_empty() && pages == pages.inner(PAGE));
            assert!(map.owns(pages.start) && map.owns(pages.end - 1));
            assert!(
                extent
                    .before
                    .get()
                    .is_none_or(|before| before.after.get() == Some(extent))
            );
            if let Some(after) = extent.after.get() {
                assert!(after.before.get() == Some(extent) && after.pages().start == pages.end);
                assert!(
                    !extent.is_free() || !after.is(extent.state.get()),
                    "not merged"
                );
            }
            *sums.bytes_in(extent.state.get()) += pages.bytes();
            match (extent.state.get(), map.span(pages.first_block())) {
                (State::InUse, Some((Class::NONE, _))) => {
                    assert_eq!(map.large(pages.first_block()), Some(extent.erase()));
                    large.push(pages);
                }
                (State::InUse, Some(_)) => spans.push(pages),
                (State::Clean, None) => {
                    assert_eq!(pages, pages.inner(system.page_size()));
                    let around = pages.outer(HUGE_PAGE);
                    assert!(
                        system
                            .state()
                            .advised
                            .range(around.start..around.end)
                            .next()
                            .is_none()
                    );
                }
                (State::Dirty | State::Stuck, None) => {}
                other => panic!("{pages:x?} is {other:?}"),
            }
            for at in pages.outer(HUGE_PAGE).steps(HUGE_PAGE) {
                assert_eq!(
                    is_advised(at, &self.space),
                    system.state().advised.contains(&at)
                );
            }
        }

        let books = &pool.books;
        let by_state = |books: &Books| {
            [
                books.in_use,
                books.dirty,
                books.stuck,
                books.clean,
                books.returning,
            ]
        };
        assert_eq!(by_state(books), by_state(&sums));
        assert_eq!(books.hollow, hollow);
        assert_eq!(books.large, large.iter().map(|pages| pages.bytes()).sum());
        assert_eq!(books.mapped(), system.state().mapped_for_blocks());
        assert_eq!(books.over_limits(0), 0);
        assert_eq!(
            (self.gauges.used(), self.gauges.dirty()),
            (books.used(), books.dirty)
        );

        let listed = |list: &mut dyn Iterator<Item = Record<Extent>>, states: &[State]| -> usize {
            let list = list.inspect(|extent| assert!(states.contains(&extent.state.get())));
            list.map(|extent| extent.bytes()).sum()
        };
        assert_eq!(listed(&mut pool.dirty.iter(), &[State::Dirty]), books.dirty);
        assert_eq!(listed(&mut pool.stuck.iter(), &[State::Stuck]), books.stuck);
        assert_eq!(
            listed(&mut pool.clean.largest(), &[State::Clean]),
            books.clean
        );
        let cached = listed(&mut pool.cached.largest(), &[State::Dirty, State::Stuck]);
        assert_eq!(cached, books.dirty + books.stuck);
        (large, spans)
    }
}
