//! From a thread's frames to the line that is to be charged, and the calls around it.

use serde::{Deserialize, Serialize};

use super::ids::LineId;
use super::libraries::Author;

/// The most frames that a stack keeps inside its line, and the most outside it.
pub(super) const MOST_FRAMES: usize = 48;

/// What is known of one position in one code object.
#[derive(Clone, Copy)]
pub(super) struct Step {
    pub line: LineId,
    pub author: Author,
    pub is_operator: bool,
}

/// What the user's line is doing. The later the variant, the more likely that an allocation is the
/// line's own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// The thread runs no line of the user's.
    Nothing,
    Waiting,
    /// It has called a library's Python code.
    Library,
    /// It is importing a library.
    Import,
    /// It has called native code.
    Call,
    /// It is evaluating an operator such as `+`.
    Operator,
}

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Stack {
    /// Innermost first.
    pub frames: Vec<LineId>,
    /// Which of them is charged.
    pub charged: usize,
}

impl Stack {
    pub(super) fn of_one(line: LineId) -> Self {
        Self {
            frames: vec![line],
            charged: 0,
        }
    }

    pub fn line(&self) -> LineId {
        self.frames[self.charged]
    }

    /// Becomes the stack of `steps`, which are innermost first and at least one.
    ///
    /// It charges the user's innermost line, or else the innermost of all. It leaves out what is
    /// outside the user's outermost line, such as a test runner, and what libraries do as they are
    /// imported. It keeps `most_inside` of the frames that the line has called.
    pub(super) fn read(&mut self, steps: &[Step], most_inside: usize) -> Activity {
        let is_users = |&index: &usize| match steps[index].author {
            Author::Caller => steps
                .get(index + 1)
                .is_none_or(|caller| matches!(caller.author, Author::User | Author::Caller)),
            author => author == Author::User,
        };
        let is_import = |step: &Step| step.author == Author::Import;
        let own = (0..steps.len()).find(is_users);
        if own.is_none() && steps.iter().any(is_import) {
            *self = Self::of_one(LineId::IMPORTS);
            return Activity::Nothing;
        }
        let charged = own.unwrap_or(0);
        let end = (0..steps.len()).rfind(is_users).unwrap_or(steps.len() - 1);
        let after_imports = steps[..charged].iter().rposition(is_import);
        let start = after_imports.map_or(0, |index| index + 1);

        let inner = &steps[start.max(charged.saturating_sub(most_inside))..=charged];
        let outer = steps[charged + 1..=end].iter();
        let outer = outer.filter(|step| !is_import(step)).take(MOST_FRAMES);
        self.charged = inner.len() - 1;
        self.frames.clear();
        (self.frames).extend(inner.iter().chain(outer).map(|step| step.line));
        match own {
            None => Activity::Nothing,
            Some(0) if steps[0].is_operator => Activity::Operator,
            Some(0) => Activity::Call,
            Some(_) if start > 0 => Activity::Import,
            Some(_) if steps[0].author == Author::Waiting => Activity::Waiting,
            Some(_) => Activity::Library,
        }
    }
}
