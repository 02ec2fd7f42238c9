//! Builds `libndalloc_malloc.so` for a wheel on glibc, which `pyproject.toml` takes from `OUT_DIR`.
//!
//! maturin builds one library for a wheel, and stable Cargo cannot depend on another's file.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const LIBRARY: &str = "libndalloc_malloc.so";

/// maturin sets it. Other builds of the workspace make the library themselves.
const FOR_A_WHEEL: &str = "PYO3_BUILD_EXTENSION_MODULE";

fn main() {
    pyo3_build_config::use_pyo3_cfgs();
    println!("cargo::rerun-if-env-changed={FOR_A_WHEEL}");
    let is = |name, value| env::var(name).is_ok_and(|found| found == value);
    let has_glibc = is("CARGO_CFG_TARGET_OS", "linux") && is("CARGO_CFG_TARGET_ENV", "gnu");
    let has_heap = is("CARGO_CFG_TARGET_POINTER_WIDTH", "64");
    if env::var_os(FOR_A_WHEEL).is_none() || !has_glibc || !has_heap {
        return;
    }
    for source in [
        "../malloc/src",
        "../malloc/Cargo.toml",
        "../../src",
        "../../Cargo.toml",
    ] {
        println!("cargo::rerun-if-changed={source}");
    }
    let variable = |name| env::var_os(name).expect("Cargo sets it");
    let (out, target) = (PathBuf::from(variable("OUT_DIR")), variable("TARGET"));
    // Use a separate target directory, because the build that runs this script has locked its own.
    let directory = out.join("target");
    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--release",
            "--manifest-path",
            "../malloc/Cargo.toml",
            "--target",
        ])
        .arg(&target)
        .arg("--target-dir")
        .arg(&directory)
        .env("CARGO_BUILD_BUILD_DIR", &directory)
        .status()
        .expect("Cargo is running this script");
    assert!(status.success(), "{LIBRARY} did not build");
    let built = directory.join(target).join("release").join(LIBRARY);
    fs::copy(built, out.join(LIBRARY)).expect("the library was just built");
}
