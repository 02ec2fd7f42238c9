//! Searching, grouping and calculating.

use std::collections::{BTreeMap, VecDeque};

use ndarray::{Array2, s};
use num_bigint::BigInt;
use rayon::prelude::*;
use regex::Regex;
use rpds::RedBlackTreeMap;
use serde_json::Value;

use super::input::{Input, Order};
use super::repeat;
use crate::process::timed;

/// Compiles a set of rules, and applies each to a log.
pub fn regex() -> Value {
    let mut input = Input::new();
    let log = input.orders(20, |order| format!("{} {}\n", order.id, order.note));
    let rule = |_| {
        let [a, b, c] = [(); 3].map(|()| input.word());
        format!(r"(?i-u)\b({a}|{b}|{c})\s+(\w{{3,8}})(?:\s+\d+)?")
    };
    let rules: Vec<_> = (0..100).map(rule).collect();
    let job = || {
        let rules: Vec<_> = rules.iter().map(|rule| Regex::new(rule).unwrap()).collect();
        let apply = |rule: &Regex| rule.replace_all(&log, "$2 $1").into_owned();
        rules.iter().map(apply).collect::<Vec<_>>()
    };
    timed(|| repeat(6, job))
}

/// Reads a table, groups its rows by a column, and writes them out.
pub fn csv() -> Value {
    let text = Input::new().orders(
        50_000,
        |Order {
             id,
             customer,
             city,
             note,
             ..
         }| { format!("{id},{customer},{city},\"{note}\"\n") },
    );
    let job = || {
        let mut groups = BTreeMap::<String, Vec<csv::StringRecord>>::new();
        for row in csv::Reader::from_reader(text.as_bytes()).records() {
            let row = row.unwrap();
            groups.entry(row[2].to_owned()).or_default().push(row);
        }
        let mut writer = csv::Writer::from_writer(Vec::new());
        for row in groups.values().flatten() {
            writer.write_record(row).unwrap();
        }
        writer.into_inner().unwrap()
    };
    timed(|| repeat(3, job))
}

/// Sums the Chudnovsky series for 140,000 digits of pi, by binary splitting.
pub fn bigint() -> Value {
    fn split(from: i64, to: i64) -> [BigInt; 3] {
        if to == from + 1 {
            let p = BigInt::from(5 - 6 * from) * (2 * from - 1) * (6 * from - 1);
            let q = BigInt::from(from).pow(3) * 10_939_058_860_032_000_u64;
            let r = &p * (545_140_134 * from + 13_591_409);
            return [p, q, r];
        }
        let middle = from.midpoint(to);
        let ([p1, q1, r1], [p2, q2, r2]) = (split(from, middle), split(middle, to));
        [&p1 * p2, q1 * &q2, q2 * r1 + p1 * r2]
    }
    timed(|| repeat(4, || split(1, 10_000)))
}

/// Counts words in a persistent map, and keeps the last 1,000 versions for undoing.
pub fn persistent_map() -> Value {
    let mut input = Input::new();
    let words: Vec<_> = (0..60_000).map(|_| input.word()).collect();
    let job = || {
        let mut versions = VecDeque::from(vec![RedBlackTreeMap::new(); 1_000]);
        for word in &words {
            let count = versions[0].get(word).map_or(1, |count| count + 1);
            versions.pop_back();
            versions.push_front(versions[0].insert(word.clone(), count));
        }
        versions[0].values().copied().collect::<Vec<u32>>()
    };
    timed(|| repeat(3, job))
}

/// Steps the heat equation on three grids, in whole-array expressions.
pub fn heat() -> Value {
    let solve = |side: usize| {
        let mut grid = Array2::from_shape_fn((side, side), |(i, j)| (i * j % 100) as f64);
        let last = side - 1;
        for _ in 0..10_000_000 / (side * side) {
            let vertical = &grid.slice(s![2.., 1..last]) + &grid.slice(s![..-2, 1..last]);
            let horizontal = &grid.slice(s![1..last, 2..]) + &grid.slice(s![1..last, ..-2]);
            let mut inside = grid.slice_mut(s![1..last, 1..last]);
            inside += &((&vertical + &horizontal - &inside * 4.0) * 0.2);
        }
        grid.sum().to_bits()
    };
    timed(|| repeat(1, || [64, 300, 1_000].map(solve)))
}

/// Builds an inverted index on four threads.
pub fn index() -> Value {
    type Index = BTreeMap<String, Vec<usize>>;

    fn add(mut index: Index, (id, text): (usize, &String)) -> Index {
        for word in text.split(' ') {
            index.entry(word.to_uppercase()).or_default().push(id);
        }
        index
    }
    fn merge(mut left: Index, right: Index) -> Index {
        for (word, ids) in right {
            left.entry(word).or_default().extend(ids);
        }
        left
    }
    let mut input = Input::new();
    let texts: Vec<_> = (0..6_000).map(|_| input.sentence(100)).collect();
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(4)
        .build()
        .unwrap();
    let job = || {
        let parts = texts
            .par_iter()
            .enumerate()
            .fold_chunks(100, Index::new, add);
        parts.reduce(Index::new, merge)
    };
    timed(|| pool.install(|| repeat(3, job)))
}
