//! How many blocks each stack may hold. A stack starts short and doubles on a miss, within one budget
//! for the whole thread.
//!
//! Always: `granted` is the sum of the capacities, in bytes.

use crate::address::{KIB, MIB};
use crate::class::{CLASSES, Class, per_class};
use crate::sync::MODEL;

/// Room for a dozen busy classes at their longest.
const BUDGET: usize = 2 * MIB;

/// This many misses of one kind in a row are no accident.
const STREAK: i8 = 3;

const fn blocks_in(bytes: usize, size: usize, fewest: usize, most: usize) -> u16 {
    (match bytes / size {
        _ if MODEL => 2,
        blocks if blocks < fewest => fewest,
        blocks if blocks > most => most,
        blocks => blocks,
    }) as u16
}

/// Enough that a class used once pins little, and a busy one is soon at its longest.
const SHORTEST: [u16; CLASSES] = per_class!(0, |size| blocks_in(8 * KIB, size, 2, 64));

/// Beyond this, a longer stack no longer makes the slow path a smaller share.
pub(super) const LONGEST: [u16; CLASSES] =
    per_class!(0, |size| blocks_in(128 * KIB, size, 8, 2048));

pub(super) struct Sizing {
    capacities: [u16; CLASSES],
    /// How many times in a row each stack has run empty, or if negative, full.
    streaks: [i8; CLASSES],
    granted: usize,
    last_victim: Class,
}

impl Sizing {
    pub(super) fn new() -> Self {
        Self {
            capacities: [0; CLASSES],
            streaks: [0; CLASSES],
            granted: 0,
            last_victim: Class::NONE,
        }
    }

    pub(super) fn capacity(&self, class: Class) -> usize {
        self.capacities[class.index()].into()
    }

    pub(super) fn granted(&self) -> usize {
        self.granted
    }

    pub(super) fn set(&mut self, class: Class, capacity: usize) {
        self.granted = self.granted - self.capacity(class) * class.size() + capacity * class.size();
        self.capacities[class.index()] = capacity as u16;
    }

    pub(super) fn grow(&mut self, class: Class) {
        let (shortest, longest) = (SHORTEST[class.index()], LONGEST[class.index()]);
        self.set(
            class,
            (2 * self.capacity(class))
                .max(shortest.into())
                .min(longest.into()),
        );
    }

    /// How many blocks a stack that has run empty, or else full, should hold next. That is half, unless
    /// the program is building or dropping something, and will want to go on in the same direction.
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
            _ => capacity / 2,
        }
    }

    /// While the thread is over its budget, halves the next stack other than `spared` and names it.
    /// Going round lets a class that has become busy take over from those that were.
    pub(super) fn shrink_another(&mut self, spared: Class) -> Option<Class> {
        while self.granted > BUDGET {
            let victim = self.last_victim.next();
            self.last_victim = victim;
            if victim != spared && self.capacity(victim) > 0 {
                self.set(victim, self.capacity(victim) / 2);
                return Some(victim);
            }
        }
        None
    }
}
