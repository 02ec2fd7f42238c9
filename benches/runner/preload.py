"""Allocators that replace `malloc` through LD_PRELOAD."""

import json
import re
import sysconfig
from pathlib import Path

from .comparison import Allocator, Options, Role
from .rust import CRATE, JEMALLOC_TUNING
from .shell import ROOT, SCRATCH, BenchError, execute, prepare

DEBIAN = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
MIMALLOC_LIBRARY = SCRATCH / "libmimalloc.so"


def preloaded(name: str, library: Path, role: Role = Role.PEER, **env: str) -> Allocator:
    return Allocator(name, role, {"LD_PRELOAD": str(library), **env})


MIMALLOC = preloaded("mimalloc", MIMALLOC_LIBRARY)
JEMALLOC = preloaded("jemalloc", DEBIAN / "libjemalloc.so.2")
JEMALLOC_TUNED = preloaded(
    "jemalloc-tuned", DEBIAN / "libjemalloc.so.2", MALLOC_CONF=JEMALLOC_TUNING
)
TCMALLOC = preloaded("tcmalloc", DEBIAN / "libtcmalloc_minimal.so.4")
PEERS = [MIMALLOC, JEMALLOC, JEMALLOC_TUNED, TCMALLOC]
NDALLOC = preloaded("ndalloc-malloc", ROOT / "target/release/libndalloc_malloc.so", Role.OURS)


def before(options: Options) -> list[Allocator]:
    """The older library that `--before` names, if any."""
    return [preloaded("before", options.before.resolve(), Role.REFERENCE)] if options.before else []


def build(allocators: list[Allocator]) -> None:
    prepare("need_debian", "libjemalloc2", "libtcmalloc-minimal4")
    if MIMALLOC in allocators:
        _build_mimalloc()
    if NDALLOC in allocators:
        prepare("cargo", "build", "--release", "-p", "ndalloc-malloc", "--target-dir", "target")


def mimalloc_source() -> Path:
    """Debian's is old, so use the one that the Rust comparison links."""
    query = ("cargo", "metadata", "--format-version=1", "--all-features", "--manifest-path")
    packages = json.loads(execute(*query, CRATE / "Cargo.toml").stdout)["packages"]
    crate = next(package for package in packages if package["name"] == "libmimalloc-sys")
    return Path(crate["manifest_path"]).parent / "mimalloc"


def _build_mimalloc() -> None:
    source = mimalloc_source()
    versioned = SCRATCH / f"{source.parent.name}.so"
    if not versioned.exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        prepare(
            *("cc", "-O3", "-DNDEBUG", "-shared", "-fPIC", "-pthread", "-fvisibility=hidden"),
            *("-ftls-model=initial-exec", "-fno-builtin-malloc", "-DMI_MALLOC_OVERRIDE"),
            *("-DMI_SHARED_LIB", "-DMI_SHARED_LIB_EXPORT", "-I", source / "include"),
            *(source / "src/static.c", "-o", versioned),
        )
    prepare("ln", "-sf", versioned.name, MIMALLOC_LIBRARY)


def check_loaded(allocator: Allocator, program: str | Path) -> None:
    """The loader only warns of a library that it cannot load, and runs the program without it."""
    if library := allocator.env.get("LD_PRELOAD"):
        log = execute(program, "--version", env={**allocator.env, "LD_DEBUG": "bindings"}).stderr
        if not re.search(rf" to {re.escape(library)} \[0]: normal symbol `malloc'", log):
            raise BenchError(f"{program} does not take malloc from {library}")
