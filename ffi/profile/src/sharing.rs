//! Counts each page once among a profile's processes.
//!
//! The resident size gets two kinds of page wrong. A forked child's does not change when it copies a
//! page of its parent's, and shared memory is in that of every process that maps it. A *scan* of the
//! process's mappings corrects both.
//!
//! The processes divide shared memory through a ledger in the profile's folder. Each counts the pages
//! that it alone has mapped, or what it has mapped beyond all that the others count, if that is more.

use std::fs::{File, OpenOptions};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustc_hash::FxHashMap;

use crate::os::{self, Mapping, Resident};
use crate::throttle::Throttle;

/// Scanning takes at most one part in this many of a core.
const RESTS: u32 = 20;
/// A smaller change is not worth a scan.
const LEAST_BYTES: u64 = 1 << 20;
const LEAST_FAULTS: u64 = 256;

/// How a process came into a profile.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    /// It began the profile.
    Parent,
    /// It is a new Python that joined as it started.
    Spawned,
    Forked,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Scan {
    /// The pages from before the fork that the process no longer shares.
    copied: u64,
    /// Its part of shared memory.
    shared: u64,
}

impl Scan {
    /// The memory that counts for this process.
    pub fn counted(self, now: &Resident) -> u64 {
        now.anonymous + self.copied + self.shared.min(now.shared)
    }
}

pub(crate) struct Scanner {
    ledger: Option<PathBuf>,
    /// A file that exists once the profile has a second process.
    children: Option<PathBuf>,
    /// The anonymous memory that the process began with, if it was forked, and otherwise 0.
    inherited: u64,
    /// The bytes of each segment of shared memory that this process counts.
    segments: FxHashMap<String, u64>,
    /// The last scan, and the figures at that time.
    scan: Scan,
    resident: Resident,
    faults: u64,
    throttle: Throttle,
}

impl Scanner {
    pub fn new(folder: Option<&Path>, role: Role) -> Self {
        let children = folder.map(|folder| folder.join("children"));
        if role != Role::Parent {
            _ = children.as_ref().map(File::create);
        }
        let resident = Resident {
            shared: 0,
            ..Resident::now()
        };
        Self {
            children,
            ledger: folder.map(|folder| folder.join("shared-memory")),
            inherited: if role == Role::Forked && cfg!(target_os = "linux") {
                resident.anonymous
            } else {
                0
            },
            segments: FxHashMap::default(),
            scan: Scan::default(),
            resident,
            faults: os::page_faults(),
            throttle: Throttle::new(RESTS),
        }
    }

    /// A scan that is up to date. None if it is too soon for another, unless it `is_urgent`.
    pub fn update(&mut self, is_urgent: bool) -> Option<Scan> {
        let (now, is_sharing) = (Resident::now(), self.scan.copied < self.inherited);
        let faults = if is_sharing { os::page_faults() } else { 0 };
        let has_changed = now.shared.abs_diff(self.resident.shared) >= LEAST_BYTES
            || is_sharing && faults >= self.faults + LEAST_FAULTS
            || is_sharing && now.anonymous + LEAST_BYTES <= self.resident.anonymous;
        if has_changed && (is_urgent || self.throttle.has_rested()) {
            self.scan(now, faults)?;
        } else if has_changed && is_sharing {
            return None;
        }
        // Until there is a child, all of shared memory is ours, with no wait for a scan.
        let is_alone = now.shared > 0 && !self.children.as_ref().is_some_and(|it| it.exists());
        let shared = if is_alone { u64::MAX } else { self.scan.shared };
        Some(Scan {
            shared,
            ..self.scan
        })
    }

    fn scan(&mut self, now: Resident, faults: u64) -> Option<()> {
        let start = Instant::now();
        let mappings = os::mappings();
        self.throttle.ran_since(start);
        mappings.first()?;
        // Pages that this process shares with a child of its own do not undo a copy.
        let still_shared = mappings.iter().map(|mapping| mapping.inherited).sum();
        self.scan.copied = (self.scan.copied).max(self.inherited.saturating_sub(still_shared));
        if now.shared > 0 || !self.segments.is_empty() {
            self.divide(&mappings)?;
            self.scan.shared = self.segments.values().sum();
        }
        (self.resident, self.faults) = (now, faults);
        Some(())
    }

    /// None if another process is at the ledger.
    fn divide(&mut self, mappings: &[Mapping]) -> Option<()> {
        let open = |path| {
            OpenOptions::new()
                .read(true)
                .append(true)
                .create(true)
                .open(path)
                .ok()
        };
        let Some(mut file) = self.ledger.as_ref().and_then(open) else {
            self.take_part(mappings, &[]);
            return Some(());
        };
        os::while_locked(&mut file, |file| {
            let (own, mut entries) = (std::process::id(), read_ledger(file));
            entries.retain(|&(id, ..)| id != own && os::is_alive(id) == Some(true));
            self.take_part(mappings, &entries);
            entries.extend(
                self.segments
                    .iter()
                    .map(|(name, &bytes)| (own, name.clone(), bytes)),
            );
            let bytes = postcard::to_stdvec(&entries).unwrap_or_default();
            _ = file.set_len(0).and_then(|()| file.write_all(&bytes));
        })
    }

    fn take_part(&mut self, mappings: &[Mapping], entries: &[Entry]) {
        let mut others = FxHashMap::<&str, u64>::default();
        for (_, name, bytes) in entries {
            *others.entry(name).or_default() += bytes;
        }
        let before = std::mem::take(&mut self.segments);
        for mapping in mappings.iter().filter(|mapping| mapping.resident > 0) {
            if let Some(name) = &mapping.segment {
                let beyond = (mapping.resident).saturating_sub(*others.get(&**name).unwrap_or(&0));
                let part = beyond
                    .max(mapping.exclusive)
                    .max(*before.get(name).unwrap_or(&0));
                let own = self.segments.entry(name.clone()).or_default();
                *own = part.min(mapping.resident).max(*own);
            }
        }
    }
}

/// A process, a segment, and the bytes of it that the process counts.
type Entry = (u32, String, u64);

fn read_ledger(file: &mut File) -> Vec<Entry> {
    let mut bytes = Vec::new();
    _ = file.rewind().and_then(|()| file.read_to_end(&mut bytes));
    postcard::from_bytes(&bytes).unwrap_or_default()
}
