//! Many sleeping threads hold at most 1.5 times what they do on glibc.

use crate::block::Block;
use crate::common::{KIB, log_uniform};
use crate::compare::{SOON, judged, settled};
use crate::kernel::Growth;
use libc::c_void;
use std::sync::Barrier;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{mem, ptr};

struct Job {
    blocks: usize,
    largest: usize,
    keep_one_in: usize,
    seeds: AtomicU64,
    all_done: Barrier,
}

extern "C" fn work_then_sleep(job: *mut c_void) -> *mut c_void {
    // SAFETY: `start_threads` passes a `&'static Job`.
    let job = unsafe { &*job.cast::<Job>() };
    let random = &mut fastrand::Rng::with_seed(job.seeds.fetch_add(1, Relaxed));
    let mut blocks = [const { None }; 128];
    blocks[..job.blocks].fill_with(|| Some(Block::filled(log_uniform(random, 16, job.largest))));
    blocks
        .iter_mut()
        .step_by(job.keep_one_in)
        .for_each(|kept| mem::forget(kept.take()));
    drop(blocks);
    job.all_done.wait();
    loop {
        // SAFETY: this only sleeps.
        unsafe { libc::pause() };
    }
}

/// Rust's own threads would allocate from ndalloc, and so add to glibc's figure.
fn start_threads(count: usize, job: &'static Job) {
    // SAFETY: the attributes are initialised before use, and the job outlives the threads.
    unsafe {
        let (mut thread, mut attributes) = (0, mem::zeroed());
        assert_eq!(libc::pthread_attr_init(&mut attributes), 0);
        assert_eq!(
            libc::pthread_attr_setstacksize(&mut attributes, 256 * KIB),
            0
        );
        let job = ptr::from_ref(job).cast_mut().cast();
        for _ in 0..count {
            assert_eq!(
                libc::pthread_create(&mut thread, &attributes, work_then_sleep, job),
                0
            );
        }
    }
}

#[test]
fn sleepers_hold_little_more_than_their_live_blocks() {
    judged(SOON, |judge| {
        for (threads, blocks, largest, keep_one_in) in [
            (1000, 100, 4 * KIB, 2),
            (1500, 12, KIB, 3),
            (600, 128, 16 * KIB, 10),
            (300, 30, 256 * KIB, 4),
        ] {
            let what = format!(
                "{threads} threads keep 1 in {keep_one_in} of {blocks} blocks of up to {largest} bytes"
            );
            judge.against_glibc(
                &what,
                ["at rest"],
                |[glibc]| [glibc * 3 / 2],
                |[limit]| {
                    let growth = Growth::from_now();
                    let (seeds, all_done) = (AtomicU64::new(0), Barrier::new(threads + 1));
                    let job = Box::leak(Box::new(Job {
                        blocks,
                        largest,
                        keep_one_in,
                        seeds,
                        all_done,
                    }));
                    start_threads(threads, job);
                    job.all_done.wait();
                    [settled(limit, || growth.now())]
                },
            );
        }
    });
}
