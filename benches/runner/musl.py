"""What a call costs in a static C program on musl, against its own allocator and mimalloc."""

from . import preload, threads
from .comparison import Allocator, Case, Comparison, Options, Role, Sample
from .shell import ROOT, SCRATCH, prepare, reported

SYSTEM = Allocator("system", binary=SCRATCH / "musl-system")
MIMALLOC = Allocator("mimalloc", binary=SCRATCH / "musl-mimalloc")
NDALLOC = Allocator("ndalloc", Role.OURS, binary=SCRATCH / "musl-ndalloc")
LIBRARY = SCRATCH / "libndalloc-musl.a"
# Zig would link its own memset and memcpy in the place of musl's.
COMPILER = "musl-gcc", "-idirafter", "/usr/include", "-idirafter", "/usr/include/x86_64-linux-gnu"
# GCC's unwinder, which these programs never run, names one function of glibc's.
UNWINDER = "-lgcc_eh", "-Wl,--defsym=_dl_find_object=abort"
FUNCTIONS = "malloc", "calloc", "realloc", "free"
THREADS = 1, 2


def build(options: Options) -> None:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    setup = "source tests/setup.sh && source tests/platforms/toolchain.sh && build_for_musl"
    prepare("bash", "-ec", f'cd "$0" && {setup} && cp "$built/libndalloc.a" "$1"', ROOT, LIBRARY)
    source, mimalloc = preload.mimalloc_source(), SCRATCH / "mimalloc-musl.o"
    flags = "-O3", "-DNDEBUG", "-DMI_LIBC_MUSL", "-I", source / "include"
    prepare(*COMPILER, *flags, "-c", source / "src/static.c", "-o", mimalloc)
    for allocator, prefix, *linked in (
        (SYSTEM, ""),
        (MIMALLOC, "mi_", mimalloc),
        (NDALLOC, "ndalloc_", LIBRARY, *UNWINDER),
    ):
        renamed = [f"-D{function}={prefix}{function}" for function in FUNCTIONS]
        renamed += [f"-Dmalloc_usable_size={prefix}usable_size"] * bool(prefix)
        program = ROOT / "benches/programs/threads.c", *linked, "-lm", "-o", allocator.binary
        prepare(*COMPILER, "-O2", "-static", "-D_GNU_SOURCE", "-fno-builtin", *renamed, *program)


def _measure(case: Case, allocator: Allocator) -> Sample:
    command = allocator.binary, *case.name.split("/")
    time = f"{threads.MILLISECONDS}"
    return {f"ns-{n}": reported(*command, f"{n}", time, env={})["ns"] for n in THREADS}


def comparisons(options: Options) -> list[Comparison]:
    figures = threads.STEP_FIGURES[: len(THREADS)]
    return [Comparison("musl", threads.STEPS, [SYSTEM, MIMALLOC, NDALLOC], _measure, figures)]
