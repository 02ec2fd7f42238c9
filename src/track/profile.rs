//! The heap profile, as its user sees it.

use super::error::Error;
use super::pprof::Writer;
use super::sampler::{self, SAMPLES, Samples, Weight};
use super::sites::Sites;
use super::symbols::Symbols;
use super::table;
use crate::policy::tracking::{DEFAULT_INTERVAL, MAX_INTERVAL};
use crate::process::overdraft::PastLimits;
use crate::process::thread::TrackState;
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fs, io};

/// Go's names, which `pprof` has options for.
const COLUMNS: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

/// Samples the allocations of all threads, with their stacks, until it is dropped.
///
/// ```
/// #[global_allocator]
/// static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;
///
/// let profile = ndalloc::track::HeapProfile::start()?;
/// let table = std::hint::black_box(vec![0_u8; 100 << 20]);
/// assert!(profile.totals().live_bytes >= table.len() as u64);
/// # let directory = tempfile::tempdir()?;
/// # std::env::set_current_dir(&directory)?;
/// profile.save("heap.pb.gz")?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
#[must_use = "dropping it ends the profile"]
pub struct HeapProfile(());

/// Estimates of what was allocated since a profile started, at the sizes asked for.
///
/// A reallocation counts as a free and an allocation.
///
/// ```
/// use ndalloc::array::{Buffer, DType};
///
/// let profile = ndalloc::track::HeapProfile::with_interval(4096)?;
/// drop(Buffer::zeros(&[1 << 20], DType::UInt8)?);
/// let totals = profile.totals();
/// assert!(totals.allocated_bytes >= 1 << 20 && totals.live_bytes < 1 << 20);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// Blocks, freed or not.
    pub allocated_blocks: u64,
    /// The bytes of those blocks.
    pub allocated_bytes: u64,
    /// Blocks not yet freed.
    pub live_blocks: u64,
    /// The bytes of those blocks.
    pub live_bytes: u64,
}

impl HeapProfile {
    /// Starts with a sample in every 4 MiB allocated, on average.
    ///
    /// # Errors
    /// [`Error::ProfileRunning`] if there is a profile already.
    pub fn start() -> Result<Self, Error> {
        Self::with_interval(DEFAULT_INTERVAL)
    }

    /// Starts with a sample in every `bytes` allocated, on average. A shorter interval is more exact and
    /// slower, and each sampled block takes at least a page.
    ///
    /// # Errors
    /// As for [`HeapProfile::start`], and [`Error::BadInterval`] for 0 or more than 64 MiB.
    pub fn with_interval(bytes: usize) -> Result<Self, Error> {
        if !(1..=MAX_INTERVAL).contains(&bytes) {
            return Err(Error::BadInterval);
        }
        // A new seed each time lets the errors of many runs cancel out.
        let started = sampler::start(bytes, RandomState::new().hash_one(()));
        started.then(|| Self(())).ok_or(Error::ProfileRunning)
    }

    /// The sums over all stacks, as they stand now.
    pub fn totals(&self) -> Totals {
        let (mut allocated, mut live) = (Weight::default(), Weight::default());
        self.read(|samples| {
            (samples.allocated.values()).for_each(|&weight| allocated += weight);
            (samples.live.values()).for_each(|sample| live += sample.weight);
        });
        let [allocated_blocks, allocated_bytes, live_blocks, live_bytes] =
            columns(allocated, live).map(i64::cast_unsigned);
        Totals {
            allocated_blocks,
            allocated_bytes,
            live_blocks,
            live_bytes,
        }
    }

    /// The profile as it stands now, in the gzipped format of the `pprof` tool. It goes on running.
    pub fn to_pprof(&self) -> Vec<u8> {
        // Resolving symbols allocates a lot, which must neither fail nor appear in the profile.
        let _past_limits = PastLimits::begin();
        TrackState::current().untracked(|| encode(self.read(|samples| samples.interval)))
    }

    /// Writes [`HeapProfile::to_pprof`] to a file, whose name by custom ends in `.pb.gz`.
    ///
    /// # Errors
    /// Those of [`fs::write`].
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let _past_limits = PastLimits::begin();
        fs::write(path, self.to_pprof())
    }

    /// `read` must not use the heap.
    fn read<T>(&self, read: impl FnOnce(&Samples) -> T) -> T {
        let result = SAMPLES.lock().as_ref().map(read);
        result.expect("there are samples for as long as there is a profile")
    }
}

impl Drop for HeapProfile {
    fn drop(&mut self) {
        // The tables are unmapped once the lock is released.
        let samples = SAMPLES.lock().take();
        drop(samples);
    }
}

fn columns(allocated: Weight, live: Weight) -> [i64; COLUMNS.len()] {
    [allocated.blocks, allocated.bytes, live.blocks, live.bytes].map(|value| value.round() as i64)
}

fn encode(interval: usize) -> Vec<u8> {
    // Copy in this order, so that each table has everything that the previous one refers to.
    let samples = table::copy(&SAMPLES, |samples| Some(&samples.as_ref()?.live));
    let allocated = table::copy(&SAMPLES, |samples| Some(&samples.as_ref()?.allocated));
    let sites = Sites::copy(&SAMPLES, |samples| Some(&samples.as_ref()?.sites));

    let mut live = BTreeMap::<_, Weight>::new();
    for sample in samples.values() {
        *live.entry(sample.source).or_default() += sample.weight;
    }
    let mut writer = Writer::new(&COLUMNS, "inuse_space");
    writer.set_interval(interval);
    let mut symbols = Symbols::default();
    for (source, &allocated) in &allocated {
        let frames = symbols.frames(sites.origin(source.stack).words());
        let budgets = sites.origin(source.budgets).text().unwrap_or_default();
        let labels = Vec::from_iter(budgets.lines().map(|name| ("budget", name)));
        let live = live.get(source).copied().unwrap_or_default();
        writer.add_labelled(&frames, &columns(allocated, live), &labels);
    }
    writer.finish()
}
