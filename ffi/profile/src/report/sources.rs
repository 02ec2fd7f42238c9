//! The text of lines, and their short names.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use super::words::printable;
use crate::lines::Line;

#[derive(Default)]
pub(crate) struct Source {
    /// What IPython calls the cell, which it runs under a made-up file name.
    pub cell: Option<String>,
    pub text: String,
}

impl Source {
    /// A short name for the line, such as `model/fit.py:12`. `folder` is the current one.
    pub(super) fn place(&self, line: &Line, folder: Option<&Path>) -> String {
        let name = match &self.cell {
            Some(cell) => printable(cell),
            None => printable(short_path(Path::new(&line.file), folder)),
        };
        match line.number {
            0 => name,
            number => format!("{name}:{number}"),
        }
    }
}

fn short_path<'a>(file: &'a Path, current: Option<&Path>) -> &'a Path {
    let is_site = |each: &&Path| each.ends_with("site-packages") || each.ends_with("dist-packages");
    let bases = [
        file.ancestors().find(is_site),
        current,
        file.ancestors().nth(2),
    ];
    let inside = |base| file.strip_prefix(base).ok();
    bases.into_iter().flatten().find_map(inside).unwrap_or(file)
}

/// Reads sources where Python's `linecache` cannot be asked.
#[derive(Default)]
pub(crate) struct SourceFiles(HashMap<OsString, Vec<String>>);

impl SourceFiles {
    pub fn source(&mut self, line: &Line) -> Source {
        let lines = self.0.entry(line.file.clone()).or_insert_with(|| {
            // A script can come from a pipe, and reading that would wait.
            let file = Some(Path::new(&line.file)).filter(|file| file.is_file());
            let bytes = file
                .and_then(|file| fs::read(file).ok())
                .unwrap_or_default();
            let text = String::from_utf8_lossy(&bytes);
            text.lines().map(|line| line.trim().into()).collect()
        });
        let text = lines.get((line.number as usize).wrapping_sub(1));
        Source {
            cell: None,
            text: text.cloned().unwrap_or_default(),
        }
    }
}
