//! Exports the allocator's figures in Prometheus' text format, with the crate `prometheus-client`.
//!
//! It does a little work for two tenants, each with a heap of its own, and prints one scrape. A service would
//! answer `GET /metrics` with the same text.

use ndalloc::array::{Buffer, DType};
use ndalloc::{Heap, NdAlloc, Stats};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, text};
use prometheus_client::metrics::{MetricType, counter::Counter};
use prometheus_client::registry::{Registry, Unit};
use std::error::Error;
use std::fmt;

#[global_allocator]
static GLOBAL: NdAlloc = NdAlloc;

/// Reads the figures at each scrape, so that nothing is spent on them in between.
#[derive(Debug)]
struct Memory {
    tenants: Vec<(&'static str, Heap)>,
}

/// Writes one gauge of bytes, with a sample for each value of its label.
fn gauge(
    encoder: &mut DescriptorEncoder,
    [name, help, label]: [&str; 3],
    samples: impl Iterator<Item = (impl ToString, usize)>,
) -> fmt::Result {
    let mut gauge = encoder.encode_descriptor(name, help, Some(&Unit::Bytes), MetricType::Gauge)?;
    for (value, bytes) in samples {
        let labels = [(label, value.to_string())];
        gauge
            .encode_family(&labels)?
            .encode_gauge(&(bytes as i64))?;
    }
    Ok(())
}

impl Collector for Memory {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let tenants = self
            .tenants
            .iter()
            .map(|(name, heap)| (*name, heap.stats()));
        let heaps: Vec<_> = tenants.chain([("process", ndalloc::stats())]).collect();
        let mut by_heap = |name, help, figure: fn(&Stats) -> usize| {
            let samples = heaps.iter().map(|(heap, stats)| (heap, figure(stats)));
            gauge(&mut encoder, [name, help, "heap"], samples)
        };
        by_heap("live", "Blocks in use.", |stats| stats.live_bytes)?;
        by_heap("peak_live", "The most in use.", |stats| {
            stats.peak_live_bytes
        })?;
        by_heap("cached", "Free and kept.", |stats| stats.cached_bytes)?;
        by_heap("metadata", "Records.", |stats| stats.metadata_bytes)?;

        let sizes = ndalloc::stats_by_size();
        let live = sizes.iter().map(|row| (row.size, row.live_bytes));
        gauge(
            &mut encoder,
            ["size_live", "In use, by size.", "size"],
            live,
        )?;
        let free = sizes.iter().map(|row| (row.size, row.free_bytes));
        gauge(&mut encoder, ["size_free", "Free, by size.", "size"], free)
    }
}

fn scrape() -> Result<String, Box<dyn Error>> {
    let new_heap = || Heap::builder().limit(64 << 20).build();
    let tenants = vec![("small", new_heap()?), ("large", new_heap()?)];

    let mut registry = Registry::with_prefix("ndalloc");
    let charged: Counter = Counter::default();
    let help = "Allocated for requests, outside their tenants' heaps";
    registry.register_with_unit("request_allocated", help, Unit::Bytes, charged.clone());
    registry.register_collector(Box::new(Memory {
        tenants: tenants.clone(),
    }));

    let mut kept = Vec::new();
    for ((_, heap), side) in tenants.iter().zip([128, 1024]) {
        let before = ndalloc::thread_stats();
        let image = (heap.handler()).scope(|| Buffer::zeros(&[side, side], DType::Float32))?;
        kept.push((image, "a reply".repeat(100_000)));
        charged.inc_by(ndalloc::thread_stats().allocated_bytes - before.allocated_bytes);
    }

    let mut page = String::new();
    text::encode(&mut page, &registry)?;
    Ok(page)
}

fn main() -> Result<(), Box<dyn Error>> {
    print!("{}", scrape()?);
    Ok(())
}

#[test]
#[cfg_attr(not(target_pointer_width = "64"), ignore = "needs the heap")]
fn a_scrape_has_each_tenants_bytes_and_the_requests_charge() {
    let page = scrape().unwrap();
    let sample = |name: &str| -> usize {
        let line = page.lines().find_map(|line| line.strip_prefix(name));
        line.expect(&page).trim().parse().unwrap()
    };
    assert_eq!(sample(r#"ndalloc_live_bytes{heap="small"}"#), 64 << 10);
    assert_eq!(sample(r#"ndalloc_live_bytes{heap="large"}"#), 4 << 20);
    assert!(sample(r#"ndalloc_live_bytes{heap="process"}"#) > 5 << 20);
    assert!(sample(r#"ndalloc_size_live_bytes{size="1048576"}"#) >= 1_400_000);
    assert!((1_400_000..1_500_000).contains(&sample("ndalloc_request_allocated_bytes_total")));
}
