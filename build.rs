//! Names this build by its version and a hash of its source. Copies of ndalloc in one process share a
//! heap only if their names are equal.

use std::path::{Path, PathBuf};
use std::{fs, io};

/// FNV-1a, because the standard library's hash may change with the compiler.
fn add(hash: u64, path: &Path) -> io::Result<u64> {
    if path.is_dir() {
        let entries = fs::read_dir(path)?.map(|entry| entry.map(|entry| entry.path()));
        let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
        paths.retain(|path: &PathBuf| path.is_dir() || path.extension() == Some("rs".as_ref()));
        paths.sort();
        return paths.iter().try_fold(hash, |hash, path| add(hash, path));
    }
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    Ok(fs::read(path)?.into_iter().fold(hash, step))
}

fn main() -> io::Result<()> {
    let hash = add(0xcbf2_9ce4_8422_2325, Path::new("src"))?;
    let version = env!("CARGO_PKG_VERSION");
    println!("cargo::rustc-env=BUILD_OF_NDALLOC={version}+{hash:016x}");
    println!("cargo::rerun-if-changed=src");
    Ok(())
}
