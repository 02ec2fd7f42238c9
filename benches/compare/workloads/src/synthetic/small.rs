//! Small blocks on one thread.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;

use fastrand::Rng;
use serde_json::Value;

use crate::block::{Block, KIB, MIB, Sizes, consume_all};
use crate::process::timed;

/// Allocates and frees one block.
pub fn pair() -> Value {
    timed(|| {
        (0..20_000_000_u64)
            .map(|i| black_box(Box::new([i; 4]))[0])
            .sum()
    })
}

/// The same, in sizes that the branch predictor cannot learn.
pub fn pair_mixed() -> Value {
    let mut sizes = Sizes::new(8..KIB, 1);
    let sizes: Vec<u16> = (0..100_000).map(|_| sizes.size() as u16).collect();
    let once = |&size: &u16| {
        let mut bytes = Vec::with_capacity(size.into());
        bytes.push(size as u8);
        u64::from(black_box(&bytes)[0])
    };
    timed(|| (0..200).flat_map(|_| &sizes).map(once).sum())
}

/// Allocates 2,000 blocks, then frees them all.
pub fn batch() -> Value {
    let mut sizes = Sizes::new(16..256, 1);
    let sizes: Vec<usize> = (0..2_000).map(|_| sizes.size()).collect();
    let once = |round: u32| {
        let blocks: Vec<_> = sizes.iter().map(|&n| Block::new(n, round as u8)).collect();
        consume_all(blocks)
    };
    timed(|| (0..6_000).map(once).sum())
}

/// Batches of buffers aligned to 64 bytes, as Arrow asks for them.
pub fn aligned() -> Value {
    #[derive(Clone)]
    #[repr(align(64))]
    struct Line(u64);

    let mut sizes = Sizes::new(1..16, 1);
    let lines: Vec<usize> = (0..500).map(|_| sizes.size()).collect();
    let once = |round: u64| {
        let buffers: Vec<_> = lines.iter().map(|&n| vec![Line(round); n]).collect();
        let firsts = black_box(buffers).into_iter().map(|buffer| buffer[0].0);
        firsts.sum::<u64>()
    };
    timed(|| (0..12_000).map(once).sum())
}

/// Builds, walks and drops trees of half a million nodes.
pub fn tree() -> Value {
    struct Node(Option<[Box<Node>; 2]>, u64);

    fn build(depth: u64) -> Box<Node> {
        let children = (depth > 0).then(|| [build(depth - 1), build(depth - 1)]);
        Box::new(Node(children, depth))
    }
    fn sum(node: &Node) -> u64 {
        node.1 + node.0.iter().flatten().map(|child| sum(child)).sum::<u64>()
    }
    timed(|| (0..10).map(|_| sum(black_box(&build(18)))).sum())
}

/// Builds an index from words to their positions, and from that a sorted one.
pub fn maps() -> Value {
    let build = |seed| {
        let (mut rng, mut index) = (Rng::with_seed(seed), HashMap::<_, Vec<u32>>::new());
        for position in 0..400_000 {
            let rarity = rng.u32(1..300_000);
            let word = format!("word {}", rng.u32(..rarity));
            index.entry(word).or_default().push(position);
        }
        let sorted: BTreeMap<_, _> = index.clone().into_iter().collect();
        black_box(sorted).len() as u64
    };
    timed(|| (0..3).map(build).sum())
}

/// Replaces random blocks among 20,000.
pub fn churn() -> Value {
    timed(|| {
        let mut sizes = Sizes::new(16..KIB, 1);
        let mut blocks = sizes.blocks(20_000);
        sizes.churn(&mut blocks, 4_000_000) + consume_all(blocks)
    })
}

/// Builds and walks lists in a heap of which nine tenths were freed in random order.
pub fn aged_heap() -> Value {
    struct Link(Option<Box<Link>>, [u64; 5]);

    let mut old: Vec<_> = (0..600_000).map(|i| Box::new(Link(None, [i; 5]))).collect();
    Rng::with_seed(1).shuffle(&mut old);
    old.truncate(60_000);
    black_box(&old);
    let once = |_| {
        let mut list = (0..200_000).fold(None, |next, i| Some(Box::new(Link(next, [i; 5]))));
        let mut sum = 0;
        while let Some(link) = black_box(list) {
            sum += link.1[0];
            list = link.0;
        }
        sum
    };
    timed(|| (0..8).map(once).sum())
}

/// Builds, churns and drops a heap ten times as large as the others.
pub fn big_heap() -> Value {
    timed(|| {
        let mut sizes = Sizes::new(16..4 * KIB, 1);
        let mut blocks = sizes.fill(300 * MIB);
        sizes.churn(&mut blocks, 200_000) + consume_all(blocks)
    })
}
