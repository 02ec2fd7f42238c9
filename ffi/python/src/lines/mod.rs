//! Finds the line of the user's code that the calling thread is running.
//!
//! Each thread remembers its answers by the address of the code object, so the usual call takes no
//! lock and reads no text. The shared table holds a reference to each such object, which keeps its
//! address from being used again, and starts a new *generation* before it lets any go.
//!
//! The table is locked only by attached threads, which run no Python code and do not detach until
//! they unlock it. So `os.fork()` never finds it locked.

mod frame;
mod libraries;

use std::cell::Cell;
use std::ffi::{OsString, c_int};
use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::LocalKey;

use indexmap::IndexSet;
use pyo3::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use frame::{Code, Frame, Interpreter};
pub(crate) use libraries::Libraries;

/// These two bound our memory under a program that compiles code without end.
const MOST_LINES: usize = 20_000;
const MOST_CODES: usize = 4_096;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Line {
    pub file: OsString,
    pub number: u32,
    pub function: OsString,
}

/// Small numbers, counted up from zero.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct LineId(pub u32);

impl LineId {
    /// The thread runs no Python code, or does not hold the GIL.
    pub const NATIVE: Self = Self(0);
    /// Any line past `MOST_LINES`.
    pub const OTHER: Self = Self(1);
    const FIRST: u32 = 2;
}

#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub line: LineId,
    /// Whether that line has called into a library's Python code.
    pub in_library: bool,
}

impl Site {
    pub const NATIVE: Self = Self {
        line: LineId::NATIVE,
        in_library: false,
    };
}

/// One thread's answers.
#[derive(Default)]
pub(crate) struct Memo {
    generation: u64,
    is_library: FxHashMap<usize, bool>,
    lines: FxHashMap<(usize, c_int), LineId>,
}

/// Boxed, as the library's thread-local storage must stay small.
pub(crate) type MemoSlot = Cell<Option<Box<Memo>>>;

struct Table {
    libraries: Libraries,
    lines: IndexSet<Line, FxBuildHasher>,
    codes: FxHashMap<usize, Py<PyAny>>,
}

pub(crate) struct Lines {
    table: Mutex<Table>,
    /// Changed under the lock. Relaxed is enough: a thread can meet a reused address only through
    /// Python's allocator, which orders the release, and so this change, before it.
    generation: AtomicU64,
    memo: &'static LocalKey<MemoSlot>,
}

impl Lines {
    pub const fn new(memo: &'static LocalKey<MemoSlot>) -> Self {
        let table = Table {
            libraries: Libraries::NONE,
            lines: IndexSet::with_hasher(FxBuildHasher),
            codes: FxHashMap::with_hasher(FxBuildHasher),
        };
        Self {
            table: Mutex::new(table),
            generation: AtomicU64::new(0),
            memo,
        }
    }

    /// Forgets all lines, and looks through these libraries from now on.
    pub fn reset(&self, py: Python<'_>, libraries: Libraries) -> PyResult<()> {
        Interpreter::find(py)?;
        let mut table = self.table();
        table.libraries = libraries;
        table.lines = IndexSet::default();
        self.release_codes(py, table);
        Ok(())
    }

    /// None for [`LineId::NATIVE`] and [`LineId::OTHER`].
    pub fn get(&self, id: LineId) -> Option<Line> {
        let index = id.0.checked_sub(LineId::FIRST)?;
        self.table().lines.get_index(index as usize).cloned()
    }

    /// The innermost line that is the user's; on a thread that has none, the innermost of all.
    pub fn site(&self) -> Site {
        let find = |innermost: Frame<'_>| {
            // Taken out, since releasing a code object can run a callback that makes an array.
            let mut memo = self.memo.try_with(Cell::take).ok()?.unwrap_or_default();
            let site = self.search(&mut memo, innermost);
            let _ = self.memo.try_with(|slot| slot.set(Some(memo)));
            Some(site)
        };
        frame::with_innermost(find).unwrap_or(Site::NATIVE)
    }

    fn search(&self, memo: &mut Memo, innermost: Frame<'_>) -> Site {
        // The code of our frames is alive now, so what holds for its addresses now holds throughout.
        let generation = self.generation.load(Relaxed);
        if memo.generation != generation {
            *memo = Memo {
                generation,
                ..Memo::default()
            };
        }
        let (mut frame, mut in_library) = (innermost.clone(), false);
        loop {
            let code = frame.code();
            let is_library = memo.is_library.entry(code.address());
            if !*is_library.or_insert_with(|| self.learn_code(&code)) {
                return Site {
                    line: self.line(memo, &frame, &code),
                    in_library,
                };
            }
            match frame.caller() {
                Some(caller) => (frame, in_library) = (caller, true),
                None => {
                    return Site {
                        line: self.line(memo, &innermost, &innermost.code()),
                        in_library: true,
                    };
                }
            }
        }
    }

    fn line(&self, memo: &mut Memo, frame: &Frame<'_>, code: &Code<'_>) -> LineId {
        let line = memo.lines.entry((code.address(), frame.position()));
        *line.or_insert_with(|| self.learn_line(frame, code))
    }

    /// Whether the code is a library's.
    #[cold]
    fn learn_code(&self, code: &Code<'_>) -> bool {
        let file = code.file();
        let mut table = self.table();
        let is_library = table.libraries.contain(&file);
        table
            .codes
            .entry(code.address())
            .or_insert_with(|| code.0.clone().unbind());
        if table.codes.len() > MOST_CODES {
            self.release_codes(code.0.py(), table);
        }
        is_library
    }

    #[cold]
    fn learn_line(&self, frame: &Frame<'_>, code: &Code<'_>) -> LineId {
        let line = Line {
            file: code.file(),
            number: frame.line_number(),
            function: code.function(),
        };
        let lines = &mut self.table().lines;
        let index = match lines.len() {
            MOST_LINES => lines.get_index_of(&line),
            _ => Some(lines.insert_full(line).0),
        };
        index.map_or(LineId::OTHER, |index| LineId(LineId::FIRST + index as u32))
    }

    fn release_codes(&self, py: Python<'_>, mut table: MutexGuard<'_, Table>) {
        self.generation.fetch_add(1, Relaxed);
        let codes = take(&mut table.codes);
        drop(table);
        codes.into_values().for_each(|code| code.drop_ref(py));
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
