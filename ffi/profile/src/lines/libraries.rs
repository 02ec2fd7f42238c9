//! Which files are the user's, and which a library's.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;

/// Modules of the standard library in which a thread waits for another.
const WAITING: [&str; 6] = [
    "concurrent/futures/thread.py",
    "multiprocessing/connection.py",
    "queue.py",
    "selectors.py",
    "subprocess.py",
    "threading.py",
];

/// Parts of the commands by which `multiprocessing` and joblib start their processes.
const WORKERS: [&str; 3] = [
    ".spawn import spawn_main",
    ".forkserver import main",
    ".resource_tracker import main",
];

/// Whose a piece of code is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Author {
    User,
    /// It was compiled from a string, as by `python -c` or for a dataclass. It is the user's
    /// unless a library calls it.
    Caller,
    Library,
    /// Library code that is in `WAITING`.
    Waiting,
    /// The import system.
    Import,
}

/// The libraries whose frames are skipped in the search for the user's line.
pub struct Libraries(Option<Rules>);

struct Rules {
    /// The folders of libraries that may lie outside `site-packages`.
    folders: Vec<PathBuf>,
    /// Installed packages that count as the user's, as `sklearn/svm` for `sklearn.svm`.
    exceptions: Vec<PathBuf>,
    /// Whether a library wrote the command that started this process.
    is_worker: bool,
}

impl Libraries {
    /// The standard library and all that is installed, but for the named packages.
    pub fn all_but(py: Python<'_>, packages: &[String]) -> PyResult<Self> {
        let modules = py.import("sys")?.getattr("modules")?;
        let folder = |name| {
            let file: PathBuf = modules
                .get_item(name)
                .ok()?
                .getattr("__file__")
                .ok()?
                .extract()
                .ok()?;
            Some(file.parent()?.to_owned())
        };
        let command = py.import("sys")?.getattr("orig_argv")?.repr()?.to_string();
        let is_worker = WORKERS.iter().any(|start| command.contains(start));
        Ok(Self(Some(Rules {
            is_worker,
            folders: ["os", "numpy", "ndalloc"]
                .into_iter()
                .filter_map(folder)
                .collect(),
            exceptions: packages
                .iter()
                .map(|name| name.split('.').collect())
                .collect(),
        })))
    }

    pub(crate) const NONE: Self = Self(None);

    pub(super) fn author(&self, file: &OsStr) -> Author {
        if let Some(rules) = self.0.as_ref().filter(|_| file == "<string>") {
            if rules.is_worker {
                Author::Library
            } else {
                Author::Caller
            }
        } else if !self.contain(file) {
            Author::User
        } else if file.as_encoded_bytes().starts_with(b"<frozen importlib") {
            Author::Import
        } else if WAITING.iter().any(|name| Path::new(file).ends_with(name)) {
            Author::Waiting
        } else {
            Author::Library
        }
    }

    fn contain(&self, file: &OsStr) -> bool {
        let Some(Rules {
            folders,
            exceptions,
            ..
        }) = &self.0
        else {
            return false;
        };
        let file = Path::new(file);
        let is_site =
            |folder: &&Path| folder.ends_with("site-packages") || folder.ends_with("dist-packages");
        match file.ancestors().find(is_site) {
            Some(site) => {
                let module = file.with_extension("");
                !exceptions
                    .iter()
                    .any(|package| module.starts_with(site.join(package)))
            }
            None => {
                file.as_os_str().as_encoded_bytes().starts_with(b"<frozen ")
                    || folders.iter().any(|folder| file.starts_with(folder))
            }
        }
    }
}
