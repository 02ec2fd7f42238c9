use crate::common::{Filled, KIB, MIB, alone, log_uniform};
use crate::{CHECKED, churn, layout, unzipped, while_threads_run};
use ndalloc::Budget;
use ndalloc::track::HeapProfile;
use std::alloc::GlobalAlloc;
use std::future::poll_fn;
use std::hint::black_box;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};
use std::thread;

fn measuring() -> Budget {
    Budget::new("measuring", usize::MAX)
}

fn bytes(size: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(size))
}

/// The accuracy that the manual promises.
#[track_caller]
fn assert_near(figure: usize, truth: usize) {
    let allowed = MIB.max(truth / 20);
    assert!(figure.abs_diff(truth) <= allowed, "{figure} for {truth}");
}

fn poll<F: Future>(future: Pin<&mut F>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(Waker::noop()))
}

async fn yield_once() {
    let mut polls = [Poll::Pending, Poll::Ready(())].into_iter();
    poll_fn(|_| polls.next().unwrap()).await;
}

#[test]
fn figures_match_the_truth_whatever_the_sizes_and_whichever_blocks_are_kept() {
    alone(&[], || {
        for size in [24, 64, 100, 1025, 2048, 4096, 4600, 40_000, 300_000] {
            for one_in in [1, 2, 3, 8] {
                let (budget, count) = (measuring(), 16 * MIB / size.max(64));
                let mut blocks = Vec::with_capacity(count);
                let fill = || blocks.extend((0..count).map(|index| (index, bytes(size))));
                budget.run(fill).unwrap();
                assert_eq!(budget.allocated_bytes(), (count * size) as u64);
                blocks.retain(|(index, _)| index % one_in == 0);
                assert_near(budget.live_bytes(), blocks.len() * size);
                assert_near(budget.peak_bytes(), count * size);
                drop(blocks);
                assert_eq!(budget.live_bytes(), 0);
            }
        }
    });
}

#[test]
fn budgets_whose_blocks_alternate_are_told_apart() {
    alone(&[], || {
        let random = &mut fastrand::Rng::with_seed(1);
        let mut tenants = [(); 3].map(|()| (measuring(), Vec::new()));
        for step in 0..200_000 {
            let ((budget, blocks), size) = (&mut tenants[step % 3], log_uniform(random, 8, 4000));
            blocks.push(budget.run(|| bytes(size)).unwrap());
        }
        for (budget, blocks) in &tenants {
            assert_near(budget.live_bytes(), blocks.iter().map(Vec::capacity).sum());
        }
    });
}

#[test]
fn a_block_outlives_its_scope_and_its_free_credits_the_budget_on_any_thread() {
    alone(&[], || {
        let (budget, other) = (measuring(), measuring());
        let rows = budget.run(|| vec![vec![1_u8; 200]; 50_000]).unwrap();
        assert_near(budget.live_bytes(), 50_000 * 224);
        thread::scope(|threads| _ = threads.spawn(|| other.run(|| drop(rows))));
        assert_eq!((budget.live_bytes(), other.peak_bytes()), (0, 0));
    });
}

#[test]
fn every_charge_is_credited_and_no_budget_is_leaked() {
    for (variables, interval) in [(&[][..], MIB), (&[], KIB), (CHECKED, MIB)] {
        alone(variables, || {
            let shared = measuring();
            let _profile = HeapProfile::with_interval(interval).unwrap();
            let request = |seed| shared.run(|| measuring().run(|| churn(seed, 100)).unwrap());
            while_threads_run(|seed| request(seed).unwrap(), || request(9).unwrap());
            assert!(shared.peak_bytes() > 0 && shared.live_bytes() == 0);
        });
    }
}

#[test]
fn a_budget_is_freed_with_its_last_block() {
    alone(&[], || {
        let before = ndalloc::stats().live_bytes;
        for _ in 0..20_000 {
            let block = measuring().run(|| bytes(5000));
            drop(block);
        }
        assert!(ndalloc::stats().live_bytes < before + 64 * KIB);
    });
}

#[test]
fn a_reallocation_moves_the_charge_unless_it_fails() {
    alone(&[], || {
        let (first, second) = (measuring(), measuring());
        let mut block = first.run(|| Filled::new(MIB, 8, false, 1)).unwrap();
        assert!(!second.run(|| block.try_resize(1 << 60)).unwrap());
        assert_eq!((first.live_bytes(), second.allocated_bytes()), (MIB, 0));
        second.run(|| block.resize(MIB + 1)).unwrap();
        assert_eq!((first.live_bytes(), second.live_bytes()), (0, MIB + 1));
    });
}

#[test]
fn passing_the_cap_fails_that_scope_even_if_the_memory_is_freed_and_no_later_one() {
    alone(&[], || {
        let budget = Budget::new("tenant", 4 * MIB);
        let error = budget.run(|| drop(bytes(5 * MIB))).unwrap_err();
        assert_eq!(error.budget().name(), "tenant");
        assert!(budget.run(|| bytes(4 * MIB)).is_ok());

        let mut rows = Vec::with_capacity(MIB);
        let fill = || {
            while budget.check().is_ok() {
                rows.push(bytes(100));
            }
        };
        assert!(budget.run(fill).is_err());
        assert_near(rows.len() * 100, 4 * MIB);
        assert!(budget.check().is_err() && budget.run(|| ()).is_err());
        drop(rows);
        assert!(budget.check().is_ok());
    });
}

#[test]
fn an_inner_scope_charges_each_outer_budget_once() {
    alone(&[], || {
        let (tenant, request) = (
            Budget::new("tenant", 8 * MIB),
            Budget::new("request", 5 * MIB),
        );
        let nested = |size| tenant.run(|| request.run(|| tenant.run(|| drop(bytes(size)))));
        assert!(matches!(nested(4 * MIB), Ok(Ok(Ok(())))));
        assert_eq!(
            (tenant.peak_bytes() / MIB, request.peak_bytes() / MIB),
            (4, 4)
        );
        assert_eq!(
            nested(6 * MIB).unwrap().unwrap_err().budget().name(),
            "request"
        );
        assert_eq!(nested(9 * MIB).unwrap_err().budget().name(), "tenant");
    });
}

#[test]
fn a_separate_heap_is_charged_by_its_pages_until_it_ends() {
    alone(&[], || {
        let (budget, heap) = (measuring(), ndalloc::Heap::builder().build().unwrap());
        // SAFETY: no size is 0, and the block that is resized is live.
        let fill = || unsafe {
            (0..80_000).for_each(|_| _ = black_box(heap.alloc(layout(128))));
            heap.realloc(heap.alloc(layout(MIB)), layout(MIB), 10 * MIB);
        };
        budget.run(fill).unwrap();
        assert_near(budget.live_bytes(), 80_000 * 128 + 10 * MIB);
        drop(heap);
        assert_eq!(budget.live_bytes(), 0);
    });
}

#[test]
fn a_panic_leaves_the_scope() {
    alone(&[], || {
        let budget = measuring();
        let unwind = || budget.run(|| std::panic::resume_unwind(Box::new(())));
        assert!(std::panic::catch_unwind(unwind).is_err());
        let _later = bytes(MIB);
        assert!(budget.peak_bytes() < MIB);
    });
}

#[test]
fn a_future_is_charged_on_each_thread_that_polls_it_and_is_dropped_at_the_cap() {
    alone(&[], || {
        let (tenant, request) = (measuring(), Budget::new("request", 7 * MIB));
        let mut future = pin!(tenant.scope(request.scope(async {
            let mut held = [const { Vec::new() }; 10];
            for place in &mut held {
                *place = bytes(2 * MIB);
                yield_once().await;
            }
        })));
        for polls in 1..=3 {
            let step = || (poll(future.as_mut()).is_pending(), bytes(10 * MIB));
            assert!(thread::scope(|threads| threads
                .spawn(step)
                .join()
                .unwrap()
                .0));
            assert_eq!(request.live_bytes(), polls * 2 * MIB);
            assert_eq!(tenant.live_bytes() / MIB, polls * 2);
        }
        assert!(matches!(poll(future), Poll::Ready(Ok(Err(_)))));
        assert_eq!((request.live_bytes(), tenant.live_bytes()), (0, 0));
    });
}

#[test]
fn the_heap_profile_has_a_label_for_each_budget() {
    alone(&[], || {
        let profile = HeapProfile::with_interval(KIB).unwrap();
        let (outer, inner) = (
            Budget::new("tenant-7", 9 * MIB),
            Budget::new("/upload", 9 * MIB),
        );
        let _block = outer.run(|| inner.run(|| bytes(MIB)));
        let plain = unzipped(&profile.to_pprof());
        // Each is a whole entry of the table of strings, after its length.
        for name in ["\x06budget", "\x08tenant-7", "\x07/upload"] {
            assert!(plain.contains(name), "{name}");
        }
    });
}
