//! How child processes report to the one that began the profile: through files in a private folder.
//!
//! A child writes each snapshot under a new name and then deletes the one before, so there is always a
//! whole one to be found, whenever it is killed. The parent deletes what it has read.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use tempfile::TempDir;

use crate::snapshot::Snapshot;

/// With more children than this, we drop the one that grew least of those that have ended or fallen
/// silent.
const MOST_CHILDREN: usize = 128;
/// A child that has not reported for this long is taken to have ended.
const SILENCE: Duration = Duration::from_secs(5);
/// The suffix of a finished file. It includes our version, because a child in another environment
/// may write another format.
const WHOLE: &str = concat!("snapshot-", env!("CARGO_PKG_VERSION"));

/// The child's side.
pub(crate) struct Outbox {
    folder: PathBuf,
    sent: u64,
    last: Option<PathBuf>,
}

impl Outbox {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            sent: 0,
            last: None,
        }
    }

    /// False if the parent's profile is over.
    pub fn send(&mut self, snapshot: &Snapshot) -> bool {
        self.write(snapshot).is_ok() || self.folder.is_dir()
    }

    fn write(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        self.sent += 1;
        // Name the file by pid and start time. A pid can be reused, and two processes can start at
        // once.
        let start = snapshot.started.duration_since(SystemTime::UNIX_EPOCH);
        let start = start.unwrap_or_default().as_nanos();
        let draft = (self.folder).join(format!("{}-{start}", snapshot.process));
        let whole = draft.with_extension(format!("{:020}.{WHOLE}", self.sent));
        let bytes = postcard::to_stdvec(snapshot).map_err(|_| ErrorKind::InvalidData)?;
        fs::write(&draft, bytes)?;
        fs::rename(&draft, &whole)?;
        self.last.replace(whole).map(fs::remove_file);
        Ok(())
    }
}

/// The parent's side. Dropping it removes the folder.
pub(crate) struct Inbox {
    folder: TempDir,
    children: IndexMap<(u32, SystemTime), Arc<Snapshot>>,
    pub left_out: usize,
}

impl Inbox {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            folder: TempDir::with_prefix("ndalloc-profile-")?,
            children: IndexMap::new(),
            left_out: 0,
        })
    }

    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The latest snapshot of each child.
    pub fn collect(&mut self) -> impl Iterator<Item = Arc<Snapshot>> {
        // If a file is gone by the time we open it, the child has written a newer one, so list the
        // folder again.
        for _ in 0..5 {
            if self.read_all() {
                break;
            }
        }
        self.children.values().cloned()
    }

    /// False if a file could not be read.
    fn read_all(&mut self) -> bool {
        let entries = fs::read_dir(self.folder()).into_iter().flatten().flatten();
        let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
        paths.retain(|path| path.to_string_lossy().ends_with(WHOLE));
        paths.sort();
        let mut missed = false;
        for path in paths {
            let bytes = fs::read(&path).inspect_err(|_| missed = true);
            if let Ok(child) = postcard::from_bytes(&bytes.unwrap_or_default()) {
                self.keep(child);
            }
            _ = fs::remove_file(path);
        }
        !missed
    }

    fn keep(&mut self, child: Snapshot) {
        (self.children).insert((child.process, child.started), Arc::new(child));
        if self.children.len() > MOST_CHILDREN {
            let has_ended = |child: &Snapshot| {
                let heard = child.started + Duration::from_secs_f64(child.last.usage.seconds);
                child.is_final || heard.elapsed().is_ok_and(|silence| silence > SILENCE)
            };
            let ended = self.children.iter().filter(|(_, child)| has_ended(child));
            let least = ended.min_by_key(|(_, child)| child.growth(child.peak.usage));
            if let Some((&key, _)) = least {
                self.children.shift_remove(&key);
                self.left_out += 1;
            }
        }
    }
}
