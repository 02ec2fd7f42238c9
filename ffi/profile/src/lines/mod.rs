//! Finds the line of the user's code that a thread is running, and the calls around it.
//!
//! The table knows each code object by its address, so the usual call reads no Python object.
//! Whoever locks the table runs no Python code and does not detach until it unlocks it.

mod code;
mod frame;
mod ids;
mod interpreter;
mod libraries;
mod stack;

use std::cell::Cell;
use std::ffi::c_int;
use std::mem::take;
use std::sync::{Mutex, MutexGuard};

use indexmap::IndexSet;
use pyo3::prelude::*;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::lock::lock;
use code::Code;
use frame::Frame;
pub(crate) use frame::Frames;
pub(crate) use ids::StackId;
pub use ids::{Line, LineId};
pub(crate) use interpreter::{
    attached, attached_in_allocator, exported, main_interpreter, undisturbed,
};
use libraries::Author;
pub use libraries::Libraries;
pub(crate) use stack::{Activity, Stack};
use stack::{MOST_FRAMES, Step};

/// These bound our memory under a program that compiles code without end, or recurses at random.
/// The user's lines and the libraries' are counted apart.
const MOST_LINES: usize = 20_000;
const MOST_CODES: usize = 4_096;
/// Any further stack is cut to its one line.
const MOST_STACKS: usize = 20_000;

#[derive(Clone, Copy)]
pub(crate) struct Site {
    pub line: LineId,
    pub stack: StackId,
    pub activity: Activity,
}

impl Site {
    pub const NATIVE: Self = Self {
        line: LineId::NATIVE,
        stack: StackId::NATIVE,
        activity: Activity::Nothing,
    };
}

/// How much of a stack to keep.
#[derive(Clone, Copy)]
pub(crate) enum Detail {
    Whole,
    /// Not the libraries' frames inside the line. Small objects come from too many of those.
    Callers,
}

thread_local! {
    /// Reading a code object allocates, and a profile may ask about that in turn.
    static IS_READING: Cell<bool> = const { Cell::new(false) };
}

struct Table {
    libraries: Libraries,
    lines: IndexSet<Line, FxBuildHasher>,
    /// How many of `lines` are libraries', and how many the user's.
    counts: [usize; 2],
    stacks: IndexSet<Stack, FxBuildHasher>,
    /// By address.
    codes: FxHashMap<usize, Code>,
    /// By the code's address and the position. None for a frame that is to be skipped.
    known: FxHashMap<(usize, c_int), Option<Step>>,
    /// Scratch space.
    steps: Vec<Step>,
    stack: Stack,
}

impl Table {
    const fn new(libraries: Libraries) -> Self {
        Self {
            libraries,
            lines: IndexSet::with_hasher(FxBuildHasher),
            counts: [0; 2],
            stacks: IndexSet::with_hasher(FxBuildHasher),
            codes: FxHashMap::with_hasher(FxBuildHasher),
            known: FxHashMap::with_hasher(FxBuildHasher),
            steps: Vec::new(),
            stack: Stack {
                frames: Vec::new(),
                charged: 0,
            },
        }
    }

    /// The error is a frame whose code must be read first.
    fn search(&mut self, frames: Frames, detail: Detail) -> Result<Option<Site>, Frame> {
        self.steps.clear();
        for frame in frames {
            let key = (frame.code.addr().get(), frame.position);
            let step = match self.known.get(&key) {
                Some(&step) => step,
                None if self.codes.contains_key(&key.0) => self.learn(key),
                None => return Err(frame),
            };
            self.steps.extend(step);
        }
        if self.steps.is_empty() {
            return Ok(None);
        }
        let most_inside = match detail {
            Detail::Whole => MOST_FRAMES,
            Detail::Callers => 0,
        };
        let activity = self.stack.read(&self.steps, most_inside);
        Ok(Some(Site {
            line: self.stack.line(),
            stack: self.stack_id(),
            activity,
        }))
    }

    #[cold]
    fn learn(&mut self, key @ (address, position): (usize, c_int)) -> Option<Step> {
        let code = &self.codes[&address];
        let (author, is_operator) = (
            self.libraries.author(&code.file),
            code.is_operator(position),
        );
        let line = code.number(position).map(|number| Line {
            file: code.file.clone(),
            number,
            function: code.function.clone(),
            is_users: matches!(author, Author::User | Author::Caller),
        });
        let step = line.map(|line| Step {
            line: self.line_id(line),
            author,
            is_operator,
        });
        self.known.insert(key, step);
        step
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

    fn stack_id(&mut self) -> StackId {
        let stack = &self.stack;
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

/// The lines and stacks that have been seen.
pub struct Lines(Mutex<Table>);

impl Lines {
    /// A table that knows no line yet.
    pub const fn empty() -> Self {
        Self(Mutex::new(Table::new(Libraries::NONE)))
    }

    /// Makes ready to find lines, skipping these libraries' frames. Python code must be calling.
    pub fn start(&self, py: Python<'_>, libraries: Libraries) -> PyResult<()> {
        interpreter::prepare(py)?;
        code::prepare(py)?;
        frame::prepare(py)?;
        self.table().libraries = libraries;
        Ok(())
    }

    pub(crate) fn clear(&self, py: Python<'_>) {
        let codes = std::mem::replace(&mut *self.table(), Table::new(Libraries::NONE)).codes;
        release(py, codes);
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

    /// The line that the calling thread is running, if it is attached.
    pub fn current(&self) -> LineId {
        self.attached_site().line
    }

    /// Where the calling thread is, if it is attached. This may run callbacks, as dropping any
    /// object may.
    pub(crate) fn attached_site(&self) -> Site {
        let find = |py| {
            self.tidy(py);
            self.site(Detail::Whole)
        };
        attached().and_then(find).unwrap_or(Site::NATIVE)
    }

    /// Where the calling thread is. It runs no Python code. Without the GIL, it has an answer only
    /// if it has seen the thread's functions before.
    pub(crate) fn site(&self, detail: Detail) -> Option<Site> {
        // SAFETY: the frames are dropped before this function returns.
        self.site_of(unsafe { Frames::of_this_thread() }?, detail)
    }

    pub(crate) fn site_of(&self, frames: Frames, detail: Detail) -> Option<Site> {
        loop {
            let found = self.table().search(frames.clone(), detail);
            match found {
                Ok(site) => return site,
                Err(frame) => self.read_code(&frame)?,
            }
        }
    }

    #[cold]
    fn read_code(&self, frame: &Frame) -> Option<()> {
        let py = attached().filter(|_| !IS_READING.replace(true))?;
        let code = undisturbed(py, || Code::read(py, frame).ok());
        IS_READING.set(false);
        // With no GIL, another thread may have read it too. The frame keeps the object alive.
        let twin = self.table().codes.insert(frame.code.addr().get(), code?);
        twin.into_iter().for_each(|twin| twin.object.drop_ref(py));
        Some(())
    }

    pub(crate) fn needs_tidying(&self) -> bool {
        self.table().codes.len() >= MOST_CODES
    }

    /// Lets go of the code objects if they are too many. That may run callbacks.
    pub(crate) fn tidy(&self, py: Python<'_>) {
        let mut table = self.table();
        if table.codes.len() >= MOST_CODES {
            table.known.clear();
            let codes = take(&mut table.codes);
            drop(table);
            release(py, codes);
        }
    }

    fn table(&self) -> MutexGuard<'_, Table> {
        lock(&self.0)
    }
}

fn release(py: Python<'_>, codes: FxHashMap<usize, Code>) {
    undisturbed(py, || {
        codes
            .into_values()
            .for_each(|code| code.object.drop_ref(py))
    });
}
