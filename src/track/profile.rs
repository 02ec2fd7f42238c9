//! The heap profile, as its user sees it.

use super::error::Error;
use super::pprof::Writer;
use super::samples::{self, Weight};
use super::symbols::Symbols;
use super::{sampler, saving};
use crate::policy::tracking::{DEFAULT_INTERVAL, MAX_INTERVAL};
use crate::process::{host, thread::TrackState};
use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;
use std::{fs, io, slice};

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
#[repr(C)]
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
    /// [`Error::ProfileRunning`] if there is a profile already, as there is under `NDALLOC_PROFILE`.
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
        let started = (calls().start)(bytes);
        started.then(|| Self(())).ok_or(Error::ProfileRunning)
    }

    /// The sums over all stacks, as they stand now.
    pub fn totals(&self) -> Totals {
        (calls().totals)()
    }

    /// The profile as it stands now, in the gzipped format of the `pprof` tool. It goes on running.
    pub fn to_pprof(&self) -> Vec<u8> {
        extern "C" fn keep(out: *mut (), bytes: *const u8, length: usize) {
            // SAFETY: `out` is the vector below, and the caller passes the parts of a slice.
            unsafe { (*out.cast::<Vec<u8>>()).extend(slice::from_raw_parts(bytes, length)) }
        }
        let mut out = Vec::new();
        (calls().encode)(keep, (&raw mut out).cast());
        out
    }

    /// Writes [`HeapProfile::to_pprof`] to a file, whose name by custom ends in `.pb.gz`.
    ///
    /// # Errors
    /// Those of [`fs::write`].
    pub fn save(&self, path: impl AsRef<Path>) -> io::Result<()> {
        saving::apart(|| fs::write(path, self.to_pprof()))
    }
}

impl Drop for HeapProfile {
    fn drop(&mut self) {
        (calls().stop)();
    }
}

/// The profile is kept by the copy of ndalloc that has the heap, so that it covers its `malloc` too.
#[repr(C)]
pub(crate) struct Calls {
    /// False if a profile is running.
    start: extern "C" fn(interval: usize) -> bool,
    stop: extern "C" fn(),
    totals: extern "C" fn() -> Totals,
    encode: extern "C" fn(Sink, out: *mut ()),
}

type Sink = extern "C" fn(out: *mut (), bytes: *const u8, length: usize);

pub(crate) static CALLS: Calls = {
    extern "C" fn start(interval: usize) -> bool {
        // A new seed each time lets the errors of many runs cancel out.
        let started = samples::start(interval, RandomState::new().hash_one(()));
        sampler::settle(TrackState::current());
        started
    }
    extern "C" fn totals() -> Totals {
        let [allocated_blocks, allocated_bytes, live_blocks, live_bytes] =
            columns(samples::totals()).map(i64::cast_unsigned);
        Totals {
            allocated_blocks,
            allocated_bytes,
            live_blocks,
            live_bytes,
        }
    }
    extern "C" fn encode_to(sink: Sink, out: *mut ()) {
        saving::apart(|| {
            let bytes = encode(&mut Symbols::new());
            sink(out, bytes.as_ptr(), bytes.len());
        });
    }
    Calls {
        start,
        stop: samples::stop,
        totals,
        encode: encode_to,
    }
};

fn calls() -> &'static Calls {
    // SAFETY: the host is of this build, and its pointer leads to its own `CALLS`.
    host::get().map_or(&CALLS, |host| unsafe { &*host.profile.cast() })
}

fn columns([allocated, live]: [Weight; 2]) -> [i64; COLUMNS.len()] {
    [allocated.blocks, allocated.bytes, live.blocks, live.bytes].map(|value| value.round() as i64)
}

/// The running profile, as a `.pb.gz` file.
pub(super) fn encode(symbols: &mut Symbols) -> Vec<u8> {
    let mut sources = BTreeMap::<_, [Weight; 2]>::new();
    let interval = samples::visit(|sample, is_live| {
        sources.entry(sample.source).or_default()[usize::from(is_live)] += sample.weight;
    });
    let mut writer = Writer::new(&COLUMNS, "inuse_space");
    writer.set_interval(interval);
    for ([stack, budgets], weights) in sources {
        let frames = symbols.frames(stack.origin().words());
        let budgets = budgets.origin().text().unwrap_or_default();
        let labels = Vec::from_iter(budgets.lines().map(|name| ("budget", name)));
        writer.add_labelled(&frames, &columns(weights), &labels);
    }
    symbols.release_files();
    writer.finish()
}
