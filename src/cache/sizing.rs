//! How many blocks each stack may hold. A stack starts with no room and grows as it misses, within an
//! allowance that the thread draws from one budget for all threads.
//!
//! Always: `total` is the sum of the capacities, in bytes.

use crate::class::{CLASSES, Class, MAX_SMALL, per_class};
use crate::policy::{
    BUSY_MEDIUM_STACKS, REPORT_STEP, SMALL_STACKS, STACK_BLOCKS, STACK_BYTES, STREAK, THREAD_CACHE,
};
use crate::sync::{Counter, MODEL, Recover};

/// Stacks of up to this many blocks are stored side by side, so that a thread that allocates little
/// touches few pages of its cache.
pub(super) const SHORT: usize = if MODEL { 2 } else { 16 };

const fn blocks_in(bytes: usize, size: usize, fewest: usize, most: usize) -> u16 {
    (match bytes / size {
        _ if MODEL => 2,
        _ if size > MAX_SMALL => SHORT,
        blocks if blocks < fewest => fewest,
        blocks if blocks > most => most,
        blocks => blocks,
    }) as u16
}

const SHORTEST: [u16; CLASSES] = per_class!(0, |size| blocks_in(STACK_BYTES / 32, size, 2, SHORT));
pub(super) const LONGEST: [u16; CLASSES] =
    per_class!(0, |size| blocks_in(STACK_BYTES, size, STACK_BLOCKS, 2048));

/// What all threads' caches may hold together. It is written only when a thread's allowance changes.
pub(crate) struct Budget {
    /// The sum of the allowances.
    pub(super) granted: Counter,
    /// How many caches have a thread.
    pub(super) threads: Counter,
}

impl Budget {
    pub(crate) const fn new() -> Self {
        Self {
            granted: Counter::new(),
            threads: Counter::new(),
        }
    }

    /// The most that all caches can be holding, in bytes.
    #[inline]
    pub(crate) fn granted(&self) -> usize {
        self.granted.level()
    }

    /// The allowance for a thread that has `current` and wants `wanted`, out of `room.total` for all.
    ///
    /// A thread may always have an equal share. It may have more while the budget lasts, and gives
    /// the extra back at its next growth if the budget is exceeded. So the budget stays exceeded
    /// only while caches that have more than their share go unused.
    fn allow(&self, current: usize, wanted: usize, room: Room) -> usize {
        let share = room.total / self.threads.get().max(1);
        let most = (current + room.total).saturating_sub(self.granted.level());
        let wanted = match wanted > current {
            true => wanted.next_multiple_of(room.step),
            false => current,
        };
        wanted.min(most.max(share)).min(THREAD_CACHE)
    }
}

/// The bounds on the growth of a stack that has missed.
#[derive(Clone, Copy)]
pub(crate) struct Room {
    /// The budget for all threads.
    pub(super) total: usize,
    /// The thread draws on it in multiples of this.
    pub(super) step: usize,
    /// How often a class must miss before it gets a stack.
    pub(super) misses: u8,
    /// The most blocks in a stack.
    pub(super) longest: usize,
    pub(super) is_hurried: bool,
}

pub(super) struct Sizing {
    capacities: [u16; CLASSES],
    /// How many times each stack has missed without growing.
    misses: [u8; CLASSES],
    /// How many times in a row each stack has run empty. A negative number counts times that it ran full.
    streaks: [i8; CLASSES],
    /// Which stacks have missed since [`Sizing::shrink_if_idle`].
    busy: [bool; CLASSES],
    total: usize,
    /// The part of `total` that belongs to small classes.
    small_total: usize,
    /// `small_total` when the thread last missed as often as [`HURRIED`]. The small stacks may keep
    /// that size, even if it is above [`SMALL_STACKS`].
    small_earned: usize,
    /// The same for the medium classes, and [`BUSY_MEDIUM_STACKS`].
    medium_earned: usize,
    allowance: usize,
    last_victim: Class,
}

impl Recover for Sizing {
    fn recover(&mut self) {
        *self = Self {
            allowance: self.allowance,
            ..Self::new()
        };
    }
}

impl Sizing {
    pub(super) fn new() -> Self {
        Self {
            capacities: [0; CLASSES],
            misses: [0; CLASSES],
            streaks: [0; CLASSES],
            busy: [false; CLASSES],
            total: 0,
            small_total: 0,
            small_earned: 0,
            medium_earned: 0,
            allowance: 0,
            last_victim: Class::NONE,
        }
    }

    #[inline]
    pub(super) fn capacity(&self, class: Class) -> usize {
        self.capacities[class.index()].into()
    }

    pub(super) fn allowance(&self) -> usize {
        self.allowance
    }

    #[inline]
    pub(super) fn set(&mut self, class: Class, capacity: usize) {
        let (old, new) = (self.capacity(class) * class.size(), capacity * class.size());
        self.total = self.total - old + new;
        if class.is_small() {
            self.small_total = self.small_total - old + new;
        }
        self.capacities[class.index()] = capacity as u16;
    }

    /// Gives the budget back what the stacks no longer use.
    pub(super) fn release_allowance(&mut self, budget: &Budget) {
        let allowance = self.allowance.min(self.total.next_multiple_of(REPORT_STEP));
        budget.granted.shift(self.allowance, allowance);
        self.allowance = allowance;
        self.small_earned = self.small_earned.min(self.small_total);
        self.medium_earned = self.medium_earned.min(self.medium_total());
    }

    #[inline]
    fn medium_total(&self) -> usize {
        self.total - self.small_total
    }

    /// Whether a class that needs this many `misses` will grow at its next one.
    #[inline]
    pub(super) fn is_due(&self, class: Class, misses: u8) -> bool {
        self.misses[class.index()] >= misses || MODEL
    }

    /// Lengthens a stack that has missed. A small class doubles, and may take room from other classes,
    /// because it saves many misses for few bytes. A medium class gains one block, if the allowance has room.
    #[inline]
    pub(super) fn grow(&mut self, class: Class, budget: &Budget, room: Room) {
        let (index, capacity) = (class.index(), self.capacity(class));
        self.busy[index] = true;
        if !self.is_due(class, room.misses) {
            self.misses[index] += 1;
            return;
        }
        let wanted = if class.is_small() {
            (2 * capacity).max(SHORTEST[index].into())
        } else {
            self.misses[index] = 0;
            capacity + 1
        };
        let wanted = wanted.min(LONGEST[index].into()).min(room.longest);
        let needed = self.total + (wanted - capacity) * class.size();
        if needed > self.allowance || budget.granted.level() > room.total {
            let allowance = budget.allow(self.allowance, needed, room);
            budget.granted.shift(self.allowance, allowance);
            self.allowance = allowance;
        }
        if needed <= self.allowance
            || class.is_small() && 8 * wanted * class.size() <= self.allowance
        {
            self.set(class, wanted);
        }
        if room.is_hurried {
            (self.small_earned, self.medium_earned) = (self.small_total, self.medium_total());
        }
    }

    /// If the stacks' total capacity is too large, halves one stack and returns its class. The classes take
    /// turns, so that a class that has become busy can take room from those that used to be.
    #[inline]
    pub(super) fn shrink_next(&mut self) -> Option<Class> {
        let is_over = self.total > self.allowance;
        let small = is_over || self.small_total > SMALL_STACKS.max(self.small_earned);
        let medium = is_over || self.medium_total() > BUSY_MEDIUM_STACKS.max(self.medium_earned);
        if !small && !medium {
            return None;
        }
        let turns = std::iter::successors(Some(self.last_victim.next()), |last| Some(last.next()));
        let victim = turns
            .filter(|class| if class.is_small() { small } else { medium })
            .find(|&class| self.capacity(class) > 0)?;
        self.last_victim = victim;
        self.set(victim, self.capacity(victim) / 2);
        Some(victim)
    }

    /// Halves a stack that has not missed since the last call, and says whether it did. A busy
    /// stack that always hits is halved too. That costs little: it keeps its newest blocks, and a
    /// miss or two restore it.
    pub(super) fn shrink_if_idle(&mut self, class: Class) -> bool {
        let is_idle = !std::mem::take(&mut self.busy[class.index()]) && self.capacity(class) > 0;
        if is_idle {
            self.set(class, self.capacity(class) / 2);
        }
        is_idle
    }

    /// How many blocks a stack should hold after it has run `empty`, or else full.
    ///
    /// After several misses of one kind in a row, the program is building or dropping something, so
    /// the stack is nearly filled or nearly emptied. Otherwise a small stack goes to half, and a
    /// medium one moves one block.
    #[inline]
    pub(super) fn next_level(&mut self, class: Class, empty: bool) -> usize {
        let (capacity, streak) = (self.capacity(class), &mut self.streaks[class.index()]);
        *streak = if empty {
            (*streak).clamp(0, STREAK) + 1
        } else {
            (*streak).clamp(-STREAK, 0) - 1
        };
        match *streak {
            STREAK.. => capacity - capacity / 8,
            streak if streak <= -STREAK => capacity / 8,
            _ if class.is_small() => capacity / 2,
            _ if empty => 1,
            _ => capacity.saturating_sub(1),
        }
    }
}
