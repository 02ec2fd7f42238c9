//! Which files are the user's, and which a library's.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;

/// The libraries to look through.
pub(crate) struct Libraries(Option<Rules>);

struct Rules {
    /// Of libraries that need not be under `site-packages`.
    folders: Vec<PathBuf>,
    /// Installed packages that count as the user's, as `sklearn/svm` for `sklearn.svm`.
    exceptions: Vec<PathBuf>,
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
        Ok(Self(Some(Rules {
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

    pub const NONE: Self = Self(None);

    pub(super) fn contain(&self, file: &OsStr) -> bool {
        let Some(Rules {
            folders,
            exceptions,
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
