//! Finds the line of the user's code that a thread is running, and the calls around it.
//!
//! Each thread caches its answers by the address of the code object, so the usual call reads no
//! strings. The shared table holds a reference to each such object, so that its address is not
//! reused. Before the table drops any, it starts a new *generation*, which clears the threads'
//! caches.
//!
//! Whoever locks the table runs no Python code and does not detach until it unlocks it.

mod frame;
mod libraries;
mod stack;

use std::cell::Cell;
use std::ffi::{OsString, c_int};
use std::iter::successors;
use std::mem::take;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use indexmap::IndexSet;
use pyo3::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};
use serde::{Deserialize, Serialize};

use frame::{Code, Interpreter};
pub(crate) use frame::{Frame, exported, if_attached};
use libraries::Author;
pub use libraries::Libraries;
use stack::Step;
pub(crate) use stack::{Activity, Stack};

/// These bound our memory under a program that compiles code without end, or recurses at random.
/// The user's lines and the libraries' are counted apart.
const MOST_LINES: usize = 20_000;
const MOST_CODES: usize = 4_096;
/// Any further stack is cut to its one line.
const MOST_STACKS: usize = 20_000;

/// A line of Python.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Line {
    /// The path, or a name such as `<string>`.
    pub file: OsString,
    /// Counted from 1.
    pub number: u32,
    /// The function that it is in.
    pub function: OsString,
    pub(crate) is_users: bool,
}

/// Small numbers, counted up from zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LineId(u32);

impl LineId {
    /// The thread runs no Python code, or does not hold the GIL.
    pub const NATIVE: Self = Self(0);
    /// Any line past `MOST_LINES`.
    pub const OTHER: Self = Self(1);
    /// An import that no line of the user's asked for, as when a worker starts.
    pub const IMPORTS: Self = Self(2);
    const FIRST: u32 = 3;
}

/// Small numbers, counted up from zero.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct StackId(pub u32);

impl StackId {
    const NATIVE: Self = Self(0);
    const FIRST: u32 = 1;
}

#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub line: LineId,
    pub stack: StackId,
    pub doing: Activity,
}

impl Site {
    pub const NATIVE: Self = Self {
        line: LineId::NATIVE,
        stack: StackId::NATIVE,
        doing: Activity::Nothing,
    };
}

/// One thread's cached answers, and its scratch space.
#[derive(Default)]
struct Memo {
    generation: u64,
    known: FxHashMap<(usize, c_int), Step>,
    steps: Vec<Step>,
    stack: Stack,
}

/// Who owns a table of lines. Both can be on at once, so each has its own memo.
#[derive(Clone, Copy)]
pub enum Tool {
    /// A profile.
    Profile,
    /// Checked mode.
    CheckedMode,
}

thread_local! {
    /// One for each [`Tool`]. They are boxed, as the library's thread-local storage must stay small.
    static MEMOS: [Cell<Option<Box<Memo>>>; 2] = const { [const { Cell::new(None) }; 2] };
    static HAS_USED_MEMOS: Cell<bool> = const { Cell::new(false) };
    /// Reading frames allocates Python objects, which a profile may ask about in turn.
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

struct Table {
    libraries: Libraries,
    lines: IndexSet<Line, FxBuildHasher>,
    /// How many of `lines` are libraries', and how many the user's.
    counts: [usize; 2],
    stacks: IndexSet<Stack, FxBuildHasher>,
    codes: FxHashMap<usize, Py<PyAny>>,
}

impl Table {
    const fn new(libraries: Libraries) -> Self {
        Self {
            libraries,
            lines: IndexSet::with_hasher(FxBuildHasher),
            counts: [0; 2],
            stacks: IndexSet::with_hasher(FxBuildHasher),
            codes: FxHashMap::with_hasher(FxBuildHasher),
        }
    }

    fn line_id(&mut self, line: Line) -> LineId {
        let count = &mut self.counts[usize::from(line.is_users)];
        let index = match self.lines.get_index_of(&line) {
            Some(index) => index,
            None if *count == MOST_LINES => return LineId::OTHER,
            None => {
                *count += 1;
                self.lines.insert_full(line).0
            }
        };
        LineId(LineId::FIRST + index as u32)
    }

    fn stack_id(&mut self, stack: &Stack) -> StackId {
        let index = self.stacks.get_index_of(stack).unwrap_or_else(|| {
            let kept = match self.stacks.len() < MOST_STACKS {
                true => stack.clone(),
                false => Stack::of_one(stack.line()),
            };
            self.stacks.insert_full(kept).0
        });
        StackId(StackId::FIRST + index as u32)
    }
}

/// No two tables share a generation, as a thread's memo outlives the table that filled it.
static GENERATIONS: AtomicU64 = AtomicU64::new(1);

/// The lines and stacks that have been seen.
pub struct Lines {
    table: Mutex<Table>,
    /// Changed under the lock. `Relaxed` is enough: a thread can meet a reused address only through
    /// Python's allocator, which orders the free, and so this change, before the reuse.
    generation: AtomicU64,
    tool: Tool,
}

impl Lines {
    /// An empty table.
    pub const fn new(tool: Tool) -> Self {
        Self {
            table: Mutex::new(Table::new(Libraries::NONE)),
            generation: AtomicU64::new(0),
            tool,
        }
    }

    /// Forgets all lines, and skips these libraries' frames from now on.
    pub fn reset(&self, py: Python<'_>, libraries: Libraries) -> PyResult<()> {
        Interpreter::find(py)?;
        let mut table = self.table();
        *table = Table {
            codes: take(&mut table.codes),
            ..Table::new(libraries)
        };
        self.release_codes(py, table);
        Ok(())
    }

    /// None for the constants of [`LineId`].
    pub fn get(&self, id: LineId) -> Option<Line> {
        let index = id.0.checked_sub(LineId::FIRST)?;
        self.table().lines.get_index(index as usize).cloned()
    }

    pub(crate) fn stack(&self, id: StackId) -> Stack {
        let index = id.0.checked_sub(StackId::FIRST);
        let known = index.and_then(|index| self.table().stacks.get_index(index as usize).cloned());
        known.unwrap_or_else(|| Stack::of_one(LineId::NATIVE))
    }

    /// The line that the calling thread is running.
    pub fn current(&self) -> LineId {
        self.site().line
    }

    /// Where the calling thread is. This may run callbacks, as dropping any object may.
    pub(crate) fn site(&self) -> Site {
        let find = |py: Python<'_>| {
            self.tidy(py);
            self.site_of(Frame::innermost(py)?)
        };
        if_attached(find).unwrap_or(Site::NATIVE)
    }

    /// The site of the thread whose innermost frame is `innermost`. It runs no Python code.
    pub(crate) fn site_of(&self, innermost: Frame<'_>) -> Option<Site> {
        if IS_READING.replace(true) {
            return None;
        }
        if !HAS_USED_MEMOS.replace(true) {
            let _past = ndalloc::entry::PastLimits::begin();
            _ = MEMOS.try_with(|_| ());
        }
        let site = MEMOS.try_with(|memos| {
            let slot = &memos[self.tool as usize];
            let mut memo = slot.take().unwrap_or_default();
            let site = self.search(&mut memo, innermost);
            slot.set(Some(memo));
            site
        });
        IS_READING.set(false);
        site.ok()
    }

    /// Lets go of the code objects if they are too many. That may run callbacks.
    pub fn tidy(&self, py: Python<'_>) {
        let table = self.table();
        if table.codes.len() >= MOST_CODES {
            self.release_codes(py, table);
        }
    }

    fn search(&self, memo: &mut Memo, innermost: Frame<'_>) -> Site {
        // These frames keep their code objects alive, so the generation need only be checked once.
        let generation = self.generation.load(Relaxed);
        if memo.generation != generation {
            memo.generation = generation;
            memo.known.clear();
        }
        memo.steps.clear();
        for frame in successors(Some(innermost), Frame::caller) {
            let code = frame.code();
            let step = memo.known.entry((code.address(), frame.position()));
            (memo.steps).push(*step.or_insert_with(|| self.learn(&frame, code)));
        }
        let doing = memo.stack.read(&memo.steps);
        Site {
            line: memo.stack.line(),
            stack: self.table().stack_id(&memo.stack),
            doing,
        }
    }

    #[cold]
    fn learn(&self, frame: &Frame<'_>, code: Code<'_>) -> Step {
        let (file, function, number) = (frame.file(), code.function(), frame.line_number());
        let author = self.table().libraries.author(&file);
        let is_users = matches!(author, Author::User | Author::Caller);
        let is_operator = is_users && frame.is_at_operator();
        let mut table = self.table();
        (table.codes.entry(code.address())).or_insert_with(|| code.0.clone().unbind());
        let line = Line {
            file,
            number,
            function,
            is_users,
        };
        Step {
            line: table.line_id(line),
            author,
            is_operator,
        }
    }

    fn release_codes(&self, py: Python<'_>, mut table: MutexGuard<'_, Table>) {
        (self.generation).store(GENERATIONS.fetch_add(1, Relaxed), Relaxed);
        let codes = take(&mut table.codes);
        drop(table);
        codes.into_values().for_each(|code| code.drop_ref(py));
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        self.table.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
