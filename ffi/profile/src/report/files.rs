//! Saving a report.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use super::Report;

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Page,
    Pprof,
}

impl Format {
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let known = [(".html", Self::Page), (".pb.gz", Self::Pprof)];
        (known.into_iter()).find_map(|(end, format)| name.ends_with(end).then_some(format))
    }
}

impl Report {
    /// Replaces the file in one step, so that it is whole whenever the process is killed.
    pub fn replace(&self, path: &Path) -> io::Result<()> {
        replace(&with_pid(path), &self.contents(path)?)
    }

    /// Like [`Report::replace`], but if the file cannot be replaced, writes into it. That covers a
    /// pipe, a file mounted into a container, and a file in a folder that we cannot write.
    pub fn save(&self, path: &Path) -> io::Result<()> {
        let (bytes, path) = (self.contents(path)?, &with_pid(path));
        replace(path, &bytes).or_else(|error| match error.kind() {
            // The last report that fitted is better than a part of this one.
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Err(error),
            _ => fs::write(path, bytes),
        })
    }

    fn contents(&self, path: &Path) -> io::Result<Vec<u8>> {
        Ok(match Format::of(path).ok_or(ErrorKind::InvalidFilename)? {
            Format::Page => self.page().into_bytes(),
            Format::Pprof => self.pprof(),
        })
    }
}

/// Puts the process's id in place of `{pid}` in the file's name.
fn with_pid(path: &Path) -> PathBuf {
    let name = path.file_name().and_then(OsStr::to_str);
    let named = name.map(|name| name.replace("{pid}", &std::process::id().to_string()));
    named.map_or(path.into(), |name| path.with_file_name(name))
}

fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // Follow symbolic links, so that we replace the target and not the link.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let old = fs::symlink_metadata(&path).ok();
    if (old.as_ref()).is_some_and(|old| !old.is_file() || old.permissions().readonly()) {
        return Err(ErrorKind::Unsupported.into());
    }
    let draft = path.with_extension(format!("{}.tmp", std::process::id()));
    // Remove a stale draft. In a container, a run that was killed may have had the same pid.
    _ = fs::remove_file(&draft);
    let write = |mut file: File| {
        old.map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        file.write_all(bytes)
    };
    let written = File::create_new(&draft).and_then(write);
    let replaced = written.and_then(|()| fs::rename(&draft, path));
    replaced.inspect_err(|_| _ = fs::remove_file(draft))
}
