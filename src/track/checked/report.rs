//! Says what checked mode has found, and stops the program.

use crate::os::warn;
use crate::sync::AtomicBool;
use crate::sync::Ordering::Relaxed;
use crate::track::sites::Site;
use crate::track::symbols::Symbols;
use std::fmt;

/// It guards no other memory.
static REPORTING: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fault {
    /// At this offset from the block's start.
    Overrun(usize),
    /// This many bytes before the block.
    Underrun(usize),
    /// At this offset from the block's start.
    WriteAfterFree(usize),
    DoubleFree,
    /// The size that the caller gave.
    WrongSize(usize),
    /// The ledger has no such block.
    Unknown,
}

/// All that a report needs, so that it can be written with no lock held.
pub(super) struct Finding {
    pub(super) fault: Fault,
    pub(super) address: usize,
    pub(super) size: usize,
    pub(super) allocated_at: Option<Site>,
    pub(super) freed_at: Option<Site>,
}

pub(super) fn has_begun() -> bool {
    REPORTING.load(Relaxed)
}

impl Finding {
    pub(super) fn unknown(address: usize) -> Self {
        Self {
            fault: Fault::Unknown,
            address,
            size: 0,
            allocated_at: None,
            freed_at: None,
        }
    }

    /// Writes the report and aborts. It returns only if a report is already being written, because
    /// that report's own allocations may have led here.
    #[cold]
    pub(super) fn report(&self, noticed_at: Site) {
        if REPORTING.swap(true, Relaxed) {
            return;
        }
        // Write the summary first. It needs no memory, and the heap may be too damaged for the
        // rest.
        warn(format_args!("{self}"));
        let mut symbols = Symbols::new();
        let events = [
            ("allocated", self.allocated_at),
            ("freed", self.freed_at),
            ("noticed", Some(noticed_at)),
        ];
        for (event, site) in events {
            if let Some(site) = site {
                warn(format_args!("{event} at:"));
                write(&lines(site, &mut symbols));
            }
        }
        std::process::abort();
    }
}

/// Runs `write`, unless a report is being written. What it allocates is given no stack.
pub(super) fn as_a_report(write: impl FnOnce()) {
    if !REPORTING.swap(true, Relaxed) {
        write();
        REPORTING.store(false, Relaxed);
    }
}

pub(super) fn write(lines: &[String]) {
    for line in lines {
        warn(format_args!("    {line}"));
    }
}

pub(super) fn lines(site: Site, symbols: &mut Symbols) -> Vec<String> {
    let origin = site.origin();
    if let Some(text) = origin.text() {
        return text.lines().map(Into::into).collect();
    }
    let frames = symbols.frames(origin.words()).into_iter();
    let lines = frames.map(|frame| match frame.line {
        0 => frame.function,
        line => format!("{}:{line} in {}", frame.file, frame.function),
    });
    lines.collect()
}

impl fmt::Display for Finding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { address, size, .. } = self;
        let mut block = |fault, what: fmt::Arguments| {
            write!(
                formatter,
                "{fault}: the block of {size} bytes at {address:#x} was {what}"
            )
        };
        match self.fault {
            Fault::Overrun(offset) => block("overrun", format_args!("written at offset {offset}")),
            Fault::Underrun(bytes) => block("underrun", format_args!("written at offset -{bytes}")),
            Fault::WriteAfterFree(offset) => block(
                "write after free",
                format_args!("written at offset {offset}"),
            ),
            Fault::DoubleFree => block("double free", format_args!("freed already")),
            Fault::WrongSize(given) => block("wrong size", format_args!("freed as {given} bytes")),
            Fault::Unknown => write!(
                formatter,
                "invalid or double free: {address:#x} does not start a block, or was freed long ago"
            ),
        }
    }
}
