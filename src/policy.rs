//! Every tunable of the heap, and the rules that use them. Nothing here has a side effect.

use crate::address::{HUGE_PAGE, KIB, MIB, PAGE, Pages, round_down, round_up};
use std::time::Duration;

// The background thread

/// A program that has less than this cached gets no thread and no sweeps.
pub(crate) const WORTH_SWEEPING: usize = 8 * MIB;

/// With less than this left to return, the thread exits.
pub(crate) const WORTH_STAYING: usize = 256 * KIB;

/// The most that stays cached with no thread to return it, unless the user has forbidden the
/// thread. It is also the threshold for starting the thread in a single-threaded process, which is
/// high because a second thread has a lasting cost: glibc then locks in `getc`, and C++ uses
/// atomics in `shared_ptr`.
pub(crate) const MOST_UNSWEPT: usize = 24 * MIB;

/// After a pause, a cache up to this size is purged by the caller, which takes a few milliseconds.
/// We avoid restarting the thread because the program may be about to count its threads, as Python
/// does after a fork.
pub(crate) const QUICK_TO_RETURN: usize = 96 * MIB;

/// The longest sleep. On waking, the thread checks that the program still wants it.
pub(crate) const LONGEST_SLEEP: Duration = Duration::from_millis(50);

/// Keeps an idle time of zero from making the thread spin.
pub(crate) const SHORTEST_PERIOD: Duration = Duration::from_millis(10);

/// How long to go without the thread after failing to start it.
pub(crate) const RESTART_DELAY: Duration = Duration::from_millis(10);

/// How often the thread asks whether it is the last of its process, which may cost a system call for
/// each thread.
pub(crate) const LAST_THREAD_CHECK: Duration = Duration::from_secs(1);

/// How long to wait for the thread to leave. It may be stuck in a wrapped `madvise`, on a lock that
/// the caller holds. If it stays, the program only finds one more thread than it expects.
pub(crate) const JOIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Replaces [`JOIN_TIMEOUT`] in a signal handler that has interrupted a call, whose lock the thread may
/// be waiting for.
pub(crate) const JOIN_TIMEOUT_IN_A_CALL: Duration = Duration::from_millis(100);

// Threads

/// Locks are held for a microsecond or two, which is less than it costs to sleep and be woken.
pub(crate) const LOCK_SPINS: usize = 200;

/// The longest sleep on a lock. A signal handler may fork while its thread sleeps, and return in the
/// child. The kernel would resume a sleep that has no timeout.
pub(crate) const LOCK_SLEEP: Duration = Duration::from_millis(100);

/// Enough that thousands of caches need few mappings, and few enough to take little address space.
pub(crate) const CACHES_PER_MAPPING: usize = 64;

/// Enough that threads which run at the same moment seldom share an arena, and few enough for a big machine.
pub(crate) const ARENAS_PER_CORE: usize = 4;

/// The most that one thread's cache holds: a few blocks of each medium class. All caches together get
/// this much for each arena.
pub(crate) const THREAD_CACHE: usize = 8 * MIB;

/// The most bytes in a stack of small blocks, except in the largest classes. A longer stack would
/// not reduce the time spent in the slow path.
pub(crate) const STACK_BYTES: usize = 128 * KIB;

/// Stacks of the largest small classes may still hold this many blocks. With fewer, a thread that frees
/// another's blocks would keep missing at both ends.
pub(crate) const STACK_BLOCKS: usize = 20;

/// The most that a thread's small stacks hold unless it is hurried: a dozen busy classes at their longest.
pub(crate) const SMALL_STACKS: usize = THREAD_CACHE / 4;

/// A class gets no stack until it has missed this often, so a thread that allocates little caches nothing.
/// A separate heap may not live long, and so does not wait.
pub(crate) const MISSES_BEFORE_STACK: u8 = 12;

/// A separate heap's cache has only short stacks until it has missed this often. Room for long ones
/// takes about as long to make as these misses did.
pub(crate) const MISSES_BEFORE_LONG_STACKS: u32 = 256;

/// A stack that runs empty, or full, this many times in a row is being used to build or drop something.
pub(crate) const STREAK: i8 = 3;

/// A thread that has grown this many blocks to a medium size gets an oversized block for its next one.
pub(crate) const GROWTHS_BEFORE_OVERSIZING: usize = 12;

/// A thread reads the clock once in this many misses, to learn its pace.
pub(crate) const PACE_BATCH: u32 = 64;

/// A thread is *hurried* while its misses come at least this often, and so take a tenth of its time
/// or more. Only then may its stacks of big blocks fill its whole cache: they cost much memory, and
/// filling such a block usually takes far longer than a miss.
pub(crate) const HURRIED: Duration = Duration::from_micros(1);

/// A thread is *busy* while its misses come at least this often. A loop over arrays of 100 KiB is, and
/// would lose a twentieth of its time to them. A slower thread gets no stacks of medium blocks.
pub(crate) const BUSY: Duration = Duration::from_micros(32);

/// The most that a busy thread's medium stacks hold: the temporaries of one expression.
pub(crate) const BUSY_MEDIUM_STACKS: usize = MIB;

/// The usual size of a span. It is long enough that making a span costs little per block, and short
/// enough that one live block pins little memory.
pub(crate) const SPAN_BYTES: usize = 32 * KIB;

/// Other arenas may take blocks of a class from one that has this many bytes of them free. With a lower
/// threshold, unrelated threads would end up sharing spans and locks.
pub(crate) const SURPLUS: usize = 4 * STACK_BYTES;

/// A search of a list or of an extent's neighbours stops after this many, to take constant time.
pub(crate) const SEARCH_LENGTH: usize = 8;

/// An arena reports to the counters that all threads share in steps of this size.
pub(crate) const REPORT_STEP: usize = 64 * KIB;

/// How far an arena's live bytes may rise before all the `arenas` are summed again, if the last sum was `room`
/// below the peak. A sum reads memory that other threads write, so it must be rare. The peak's error stays
/// well below what their caches can hold.
pub(crate) fn peak_step(arenas: usize, room: usize) -> usize {
    (room / arenas)
        .max((arenas - 1) * REPORT_STEP)
        .min(THREAD_CACHE / 4)
}

// Defaults

/// Long enough that a loop's temporaries survive from one pass to the next. Short enough that
/// memory goes back within two seconds, which is two such periods.
pub(crate) const DEFAULT_IDLE_TIME: Duration = Duration::from_secs(1);

/// By default we cache at most one part in this many of the container's memory, because other
/// allocators in the process cannot use what we keep.
pub(crate) const CACHE_SHARE: usize = 8;

// What programs expect of glibc

/// From this size glibc may give a block a mapping of its own, so that it costs only the pages that are
/// touched and its `madvise` flags end with it. The first free of such a block raises that threshold.
pub(crate) const SOMETIMES_MAPPED: usize = 128 * KIB;

/// From this size glibc always gives a block a mapping of its own.
pub(crate) const ALWAYS_MAPPED: usize = 32 * MIB;

/// From this size a block that must move has its pages remapped, and is not copied.
pub(crate) const REMAPPED: usize = ALWAYS_MAPPED / 2;

/// The new size for a block of `old` bytes that must move in order to hold `bytes`. It grows by at
/// least a quarter, so that growing by small steps takes linear time. But its spare room is at most
/// 1/32 of the `headroom` under the memory limit.
pub(crate) fn with_room_to_grow(old: usize, bytes: usize, headroom: usize) -> usize {
    let roomy = bytes.max(old + old / 4);
    // The kernel aligns a mapping to huge pages only if its length is a multiple of them.
    let roomy = round_up(roomy, if roomy >= REMAPPED { HUGE_PAGE } else { PAGE });
    roomy.min(bytes + round_down(headroom / 32, PAGE))
}

/// How long `pressure` reuses the container's figures, which take tens of microseconds to read.
pub(crate) const CONTAINER_READING_LASTS: Duration = Duration::from_millis(10);

/// The tunables of `track`.
#[cfg(feature = "track")]
pub(crate) mod tracking {
    use super::{Duration, KIB, MIB};

    /// The mean distance between the heap profile's samples. Recording a stack costs as much as a thousand
    /// allocations. This keeps that under 1% of a program that allocates heavily, and still measures a
    /// site that holds 400 MiB to within about 10%.
    pub(crate) const DEFAULT_INTERVAL: usize = 4 * MIB;

    /// A distance has 32 bits, which is 64 of these intervals. No draw is longer.
    pub(crate) const MAX_INTERVAL: usize = 64 * MIB;

    /// A stack keeps this many frames, counted from the innermost.
    pub(crate) const MAX_DEPTH: usize = 64;

    /// The least time between two saves of `NDALLOC_PROFILE`, and before the first.
    pub(crate) const SAVE_PERIOD: Duration = Duration::from_secs(1);

    /// A slow save delays the next, so that saving takes at most one part in this many of a core.
    pub(crate) const SAVE_SHARE: u32 = 100;

    /// That share may be spent this far ahead, because the first save looks up every name and is the slowest.
    /// Nor does a save ever wait longer than this.
    pub(crate) const SAVE_CREDIT: Duration = Duration::from_secs(20);

    /// How much a thread allocates before it tells its budgets, and looks for a new profile.
    pub(crate) const COUNTDOWN_STEP: u32 = 64 * KIB as u32;

    /// The distance between the addresses that budgets sample. It puts 5% or 1 MiB, whichever is more, over
    /// three standard errors from any figure. It is near 4096 × √5 / 2, so that no pattern of
    /// blocks in pages and spans keeps step with it.
    pub(crate) const BUDGET_STRIDE: usize = 4579;

    /// Every call looks at all the places for hooks, and few programs want more than one.
    pub(crate) const MAX_HOOKS: usize = 16;

    /// In checked mode, catches an index that is off by a cache line, or by one SIMD vector.
    pub(crate) const GUARD_BYTES: usize = 64;

    /// A freed block stays in quarantine until this much has been freed after it.
    pub(crate) const QUARANTINE_BYTES: usize = 64 * MIB;

    /// The frames that checked mode records for each call. Up to half of them are the allocator's own.
    pub(crate) const CHECKED_DEPTH: usize = 32;

    /// Only the largest leaks are listed. A program that frees nothing at exit has thousands.
    pub(crate) const LISTED_LEAKS: usize = 20;
}

// Address space

/// The most to purge in one system call. The kernel makes other threads' `mmap` and `madvise` wait
/// for a purge, and this much takes well under a millisecond.
pub(crate) const PURGE_SLICE: usize = 4 * MIB;

/// Under a limit on addresses, free pages that are still mapped are lost to the rest of the program. So the
/// cache may take only one part in this many of that limit, and so may the spare room of a new region.
pub(crate) const ADDRESS_SHARE: usize = 32;

/// A shorter run of clean pages is not worth splitting a mapping for.
pub(crate) const WORTH_UNMAPPING: usize = MIB;

/// An arena that needs a new region first unmaps its holes of at least this size. Otherwise one small block
/// could keep a whole region mapped.
pub(crate) const LARGE_HOLE: usize = 16 * MIB;

/// It stops once its clean memory is down to this, or to what it has in use.
pub(crate) const CLEAN_KEPT: usize = 256 * MIB;

/// How much address space to reserve for a request of `bytes`. Extents merge only within a region, so
/// regions grow with the heap and leave room for the next few blocks like this one.
pub(crate) fn region_size(bytes: usize, mapped: usize, address_limit: Option<usize>) -> usize {
    const MOST_SPARE: usize = 1024 * MIB;
    let spare = match address_limit {
        Some(limit) => (mapped / 16).min(limit / ADDRESS_SHARE),
        None => (mapped / 2).max(2 * bytes),
    };
    round_up(bytes + spare.min(MOST_SPARE), HUGE_PAGE).max(2 * HUGE_PAGE)
}

/// How often a refused request is tried again. Other threads may take the room that a trim has made.
pub(crate) const RETRIES: u8 = 3;

// The peak

/// A heap that passes its ceiling more often than this, with frees in between, gets a higher one.
pub(crate) const CHURNS_BEFORE_SLACK: usize = 3;

/// Dirty memory may raise the peak by one part in this many. Purging it any sooner would thrash loops
/// that alternate between sizes.
const PEAK_SHARE: usize = 20;

/// An arena of less than this stays on small pages while the heap is small. Any heap may also keep this much
/// over its peak: room for the unused part of a huge page, and for a small program's loops.
pub(crate) const SMALL_HEAP: usize = 3 * MIB;

/// The most memory to keep resident, given the recent peak of active memory and the slack earned.
pub(crate) fn ceiling(peak: usize, slack: usize) -> usize {
    peak + SMALL_HEAP.max(peak / PEAK_SHARE) + slack
}

/// Slack for each arena after the first, because each has a huge page that is only partly used.
pub(crate) fn slack_for_open_huge_pages(arenas: usize, peak: usize) -> usize {
    (arenas.saturating_sub(1) * HUGE_PAGE).min(peak / 2)
}

/// The slack that borrowing one extent earns.
const SLACK_STEP: usize = 128 * KIB;

/// The most slack for arenas that pass blocks of `bytes` around: a few blocks for each of the `others`.
fn slack_for_arenas(others: usize, bytes: usize, peak: usize) -> usize {
    const BLOCKS_EACH: usize = 16;
    peak.min(others.saturating_mul(BLOCKS_EACH * bytes.max(SLACK_STEP)))
}

/// The slack after the ceiling was passed again, with frees in `freeing` arenas since the last time. A heap
/// that keeps doing so is churning, not growing, and would otherwise fault the same pages in for ever.
pub(crate) fn slack_after_churn(slack: usize, freeing: usize, peak: usize) -> usize {
    const CHURN_SHARE: usize = 3;
    let most = (peak / CHURN_SHARE).max(CHURN_SHARE * SMALL_HEAP);
    let most = most.max(slack_for_arenas(freeing - 1, HUGE_PAGE / 2, peak));
    slack.max(most.min(slack + HUGE_PAGE))
}

/// The slack after a thread had to borrow `bytes` from one of the `others` arenas. It rises by a
/// small step each time. So threads that borrow all the time soon have enough of their own, while
/// threads that seldom borrow gain little, however large their blocks.
pub(crate) fn slack_after_borrowing(
    slack: usize,
    bytes: usize,
    others: usize,
    peak: usize,
) -> usize {
    slack.max(slack_for_arenas(others, bytes, peak).min(slack + SLACK_STEP))
}

/// A call stops purging after this long, and leaves the rest to later calls and the background thread. With
/// the step that is under way, that keeps it within a millisecond.
pub(crate) const HOUSEKEEPING: Duration = Duration::from_micros(100);

/// While the cache is this far over its limit, fresh memory gets no huge pages.
pub(crate) const FAR_BEHIND: usize = 16 * MIB;

/// With fewer free bytes inside spans, they are left to the sweep even when the cache limit is passed.
pub(crate) const WORTH_PURGING_SPANS: usize = 8 * MIB;

/// With less than this cached, a fork purges nothing.
pub(crate) const WORTH_PURGING_AT_FORK: usize = 8 * MIB;

/// Purging spans to meet the cache limit takes at most one part in this many of the time.
pub(crate) const ENFORCEMENT_SHARE: u32 = 5;

// Huge pages

/// This many bytes of huge pages are given to large blocks with no evidence that they will be
/// filled. Other memory gets as many again.
pub(crate) const HUGE_ON_TRUST: usize = 16 * MIB;

/// Memory counts as filled if this much of it was touched.
pub(crate) const FILLED_PERCENT: usize = 50;

/// With less than this touched, it is cheaper to fault a block's pages in again than to clear them.
pub(crate) const SPARSE_PERCENT: usize = 7;

/// With this much read, a block is taken to be read throughout.
pub(crate) const SCANNED_PERCENT: usize = 95;

/// Whether to ask the system how much of a zeroed block was used, if the last `streak` were barely used.
/// Asking costs several times as much as such a block does, so a long streak is checked only now and then.
/// The period is a prime, so that it does not keep step with the program's loop.
pub(crate) fn doubts_sparse(streak: usize) -> bool {
    streak < 8 || streak.is_multiple_of(31)
}

/// How many pages show whether a block holds data. It is a prime, so that they do not line up with rows.
pub(crate) const DENSITY_SAMPLES: usize = 7;

/// How many chunks of a long run of pages show how much of it was touched.
pub(crate) const PROBES: usize = 3;

/// With this much of one chunk touched, the program is taken to be filling a block from end to end.
pub(crate) const FILLED_CHUNK: usize = HUGE_PAGE / 8 * 7;

/// Up to this size, reading a block to find what to clear is about as quick as asking the system.
pub(crate) const QUICK_TO_SCAN: usize = MIB;

/// The heap splits huge pages to keep its peak down only when it is this far over the ceiling.
pub(crate) const WORTH_SPLITTING: usize = HUGE_PAGE / 2;

/// NumPy's own allocator asks for huge pages for every array of this size, and its users count on that.
pub(crate) const NUMPY_HUGE_PAGES: usize = 4 * MIB;

/// The most memory that we make resident on one guess that the program will fill it.
pub(crate) const LARGEST_GUESS: usize = 256 * MIB;

/// The kinds of fresh memory. A program may fill one kind and not another, so each has its own [`Evidence`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    /// Spans and blocks that share huge pages.
    Shared,
    Large,
    LargeZeroed,
}

impl Kind {
    pub(crate) const COUNT: usize = 3;

    pub(crate) fn of(bytes: usize, zeroed: bool) -> Self {
        match (bytes >= HUGE_PAGE, zeroed) {
            (false, _) => Self::Shared,
            (true, false) => Self::Large,
            (true, true) => Self::LargeZeroed,
        }
    }
}

/// The background thread is called to follow the writes to large blocks once this much is on small pages. A
/// program fills less than this before the thread could help.
pub(crate) const WORTH_WATCHING: usize = 16 * MIB;

/// How long to wait before we next look for writes, if the last look took `taken` and nothing has changed for
/// `quiet`. `None` is to give up. Small pages are filled at about a chunk each millisecond.
pub(crate) fn next_look(taken: Duration, quiet: Duration) -> Option<Duration> {
    let wait = Duration::from_micros(500).max(2 * taken).max(quiet / 8);
    (quiet < DEFAULT_IDLE_TIME).then_some(wait)
}

/// Whether a program fills the fresh memory that it is given.
///
/// Huge pages save nine tenths of the cost of a first touch, but waste much memory under tables and
/// buffers that are little used. So we leave a *sample* on small pages, and later ask the system how
/// much of it was touched. A filled sample earns *credit* for about as many bytes of huge pages as the program
/// has filled, so a wrong guess at worst doubles the memory.
#[derive(Clone, Copy)]
pub(crate) struct Evidence {
    sample: Pages,
    /// Bytes handed out since the last sample was judged. The next sample speaks for them.
    unjudged: usize,
    /// Bytes that the program has filled, going by the samples.
    filled: usize,
    /// Bytes that may still go on huge pages.
    credit: usize,
    was_sparse: bool,
}

impl Evidence {
    pub(crate) const NONE: Self = Self {
        sample: Pages::NONE,
        unjudged: 0,
        filled: 0,
        credit: 0,
        was_sparse: false,
    };

    /// The sample, if it must be judged now because the credit does not cover `chunks`.
    pub(crate) fn due(&self, chunks: Pages) -> Option<Pages> {
        (self.credit < chunks.bytes() && !self.sample.is_empty()).then_some(self.sample)
    }

    /// The sample, if `pages` overlap it. It must be judged before they are purged.
    pub(crate) fn sample_within(&self, pages: Pages) -> Option<Pages> {
        (!self.sample.overlap(pages).is_empty()).then_some(self.sample)
    }

    /// Takes as the sample some chunks that stay on small pages anyway.
    pub(crate) fn take_sample(&mut self, chunks: Pages) {
        (self.sample, self.unjudged) = (chunks, self.unjudged + chunks.bytes());
    }

    /// Takes note that `percent` of the sample was touched.
    pub(crate) fn judge(&mut self, percent: usize) {
        let (bytes, is_filled) = (
            std::mem::take(&mut self.unjudged),
            percent >= FILLED_PERCENT,
        );
        (self.filled, self.credit) = if is_filled {
            let filled = self.filled + bytes * percent / 100;
            // A little more gets a small heap going, unless the program also leaves memory unused.
            let extra = if self.was_sparse {
                0
            } else {
                (2 * filled).min(HUGE_ON_TRUST / 2)
            };
            (filled, (filled + extra).min(LARGEST_GUESS))
        } else {
            // The program may just not have filled it yet, so this need not erase all the evidence.
            (self.filled.saturating_sub(bytes) / 4, 0)
        };
        (self.sample, self.was_sparse) = (Pages::NONE, !is_filled);
    }

    /// Which of `chunks` should be huge pages. They are the whole chunks that the fresh `block` is the first
    /// to use. If the credit is too low, `trust` says whether that many bytes may be given with no evidence.
    /// Failing that, the credit goes to the front of the block, and the rest is the next sample.
    pub(crate) fn choose(
        &mut self,
        kind: Kind,
        block: Pages,
        chunks: Pages,
        trust: impl FnOnce(usize) -> bool,
    ) -> Pages {
        self.unjudged += chunks.bytes();
        // Take the next sample while there is still credit, or the next large block would have none.
        let needed = chunks.bytes() * if kind == Kind::Shared { 1 } else { 2 };
        if self.credit >= needed || !self.was_sparse && trust(chunks.bytes()) {
            self.credit = self.credit.saturating_sub(chunks.bytes());
            return chunks;
        }
        // The block may barely reach into its last chunk, so the sample takes two.
        let most = chunks.bytes().saturating_sub(2 * HUGE_PAGE);
        let huge = Pages::at(chunks.start, round_down(self.credit.min(most), HUGE_PAGE));
        self.credit = 0;
        self.sample = match kind {
            Kind::Shared => chunks,
            _ if huge.is_empty() => block,
            _ => Pages::between(huge.end, block.end),
        };
        huge
    }

    /// Caps the evidence at the memory that is still active, so that an old peak does not justify a
    /// large guess.
    pub(crate) fn forget_beyond(&mut self, active: usize) {
        self.filled = self.filled.min(active.max(HUGE_ON_TRUST));
        self.credit = self.credit.min(self.filled);
    }
}

// The rest of the process

/// The process's memory and the heap's at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Reading {
    pub(crate) rss: usize,
    pub(crate) resident: usize,
    pub(crate) dirty: usize,
    /// All the bytes that the heap has ever purged.
    pub(crate) purged: usize,
}

impl Reading {
    pub(crate) const NONE: Self = Self {
        rss: 0,
        resident: 0,
        dirty: 0,
        purged: 0,
    };

    /// The RSS minus the heap's resident memory. That is the rest of the process, less any pages
    /// that the heap holds but has not touched.
    const fn outside(self) -> isize {
        self.rss.wrapping_sub(self.resident).cast_signed()
    }
}

/// Tracks the process's RSS, so that we can purge our cache when other allocators grow.
pub(crate) struct RssWatch {
    last: Reading,
    /// The most that [`Reading::outside`] has been, less what other allocators have freed since. That figure
    /// dips whenever the heap takes fresh pages, so only a rise past this maximum counts as growth.
    outside: isize,
    /// The most RSS that the process has needed lately, which leaves our dirty memory out.
    peak: usize,
}

impl RssWatch {
    /// The longest time between two looks.
    pub(crate) const SLOWEST: Duration = Duration::from_millis(50);

    pub(crate) const fn new(look: Reading) -> Self {
        Self {
            last: look,
            outside: look.outside(),
            peak: look.rss,
        }
    }

    /// Takes a new look. The result is how many of our dirty bytes to purge now.
    pub(crate) fn look(&mut self, now: Reading) -> usize {
        let last = std::mem::replace(&mut self.last, now);
        let rss_unpurged = now.rss + now.purged.saturating_sub(last.purged);
        let freed_outside = last.rss.saturating_sub(rss_unpurged).cast_signed();
        // Dirty memory will not be touched, so outside memory is at most the RSS minus that.
        let most = now.rss.wrapping_sub(now.dirty).cast_signed();
        let before = (self.outside - freed_outside).min(most);
        self.outside = before.max(now.outside());
        self.peak = self.peak.max(now.rss.saturating_sub(now.dirty));

        let mut grown = self
            .outside
            .abs_diff(before)
            .min(rss_unpurged.saturating_sub(last.rss));
        // If the heap is in use and holds more than the whole RSS, the growth may be its own untouched pages.
        if now.dirty != last.dirty {
            grown = grown.saturating_sub(now.resident.saturating_sub(now.rss));
        }
        // So it may be if a block was filled and freed since the last look.
        grown = grown.saturating_sub(now.dirty.saturating_sub(last.dirty));
        // Expect as much again before the next look.
        let over = (now.rss + grown).saturating_sub(ceiling(self.peak, 0));
        over.min(2 * grown).min(now.dirty)
    }

    pub(crate) fn begin_period(&mut self) {
        *self = Self::new(self.last);
    }

    /// The time until the next look: about how long page faults need to add 1 / [`PEAK_SHARE`] to the RSS.
    pub(crate) fn interval(&self) -> Duration {
        const FAULTED_PER_MILLISECOND: usize = 2 * MIB;
        let millis = self.last.rss / PEAK_SHARE / FAULTED_PER_MILLISECOND;
        Duration::from_millis(millis as u64).clamp(Self::SLOWEST / 12, Self::SLOWEST)
    }
}

/// How many bytes a container must give up to have an eighth of its `limit` free, if it now uses `used`.
pub(crate) fn shortfall(used: usize, limit: usize) -> usize {
    const HEADROOM_SHARE: usize = 8;
    (used + limit / HEADROOM_SHARE).saturating_sub(limit)
}

#[cfg(all(test, not(loom)))]
#[test]
fn touching_the_heaps_own_fresh_pages_is_not_outside_growth() {
    let look = |rss, resident, dirty| Reading {
        rss: rss * MIB,
        resident: resident * MIB,
        dirty: dirty * MIB,
        purged: 0,
    };
    let mut watch = RssWatch::new(look(110, 100, 60));
    // The heap takes 30 MiB, frees others, and only then touches the new ones.
    let steps = [look(110, 130, 10), look(110, 130, 90), look(140, 130, 90)];
    assert_eq!(steps.map(|step| watch.look(step)), [0; 3]);
    assert!(watch.look(look(150, 130, 90)) >= 10 * MIB);

    // The watch begins while a block of 100 MiB is being filled, and next looks after it is freed.
    let mut watch = RssWatch::new(look(40, 100, 0));
    assert_eq!(watch.look(look(130, 100, 100)), 0);
}
