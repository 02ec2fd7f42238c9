//! Entering and leaving a budget's scopes.
//!
//! Only [`Budget`] and [`OverBudget`] are part of ndalloc's interface. The rest is for the libraries in
//! `ffi/`, and may change in any release.

pub use super::scope::{Budget, OverBudget, Provider, Scope};

use super::flags::Flags;
use super::sampler;
use super::scope::{self, Account, PROVIDER};
use super::switch::turn_on;
use crate::process::host::{self, Budgets};
use crate::process::thread::TrackState;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::pin::pin;
use std::ptr;
use std::sync::Arc;
use std::task::Poll;

/// Budgets are kept by the copy of ndalloc that has the heap, so that they cover its `malloc` too.
pub(crate) const BUDGETS: Budgets = {
    extern "C" fn start(provider: *const ()) {
        turn_on(Flags::BUDGETED);
        // SAFETY: `set_provider` passes a static, and the other caller null.
        if let Some(provider) = unsafe { provider.cast::<Provider>().as_ref() } {
            _ = PROVIDER.set(provider);
        }
    }
    extern "C" fn enter(scope: *const ()) -> *const () {
        sampler::settle(TrackState::current());
        TrackState::current().scope.replace(scope)
    }
    extern "C" fn current() -> *const () {
        scope::current(TrackState::current()).cast()
    }
    Budgets {
        start,
        enter,
        current,
    }
};

#[inline]
fn budgets() -> &'static Budgets {
    host::get().map_or(&BUDGETS, |host| &host.budgets)
}

/// Asks `provider` for the scope of each thread that has entered none. Only the first provider counts.
pub fn set_provider(provider: &'static Provider) {
    (budgets().start)(ptr::from_ref(provider).cast());
}

/// Adds what the calling thread has allocated lately to [`Budget::allocated_bytes`].
pub fn settle() {
    (budgets().enter)((budgets().enter)(ptr::null()));
}

/// Calls `read` with the calling thread's scope.
pub(super) fn with_current<T>(read: impl FnOnce(Option<&Arc<Scope>>) -> T) -> T {
    let scope = (budgets().current)().cast::<Scope>();
    // SAFETY: the scope is from `Arc::as_ptr`. The thread holds a reference, which we only borrow.
    let scope = (!scope.is_null()).then(|| ManuallyDrop::new(unsafe { Arc::from_raw(scope) }));
    read(scope.as_deref())
}

/// The calling thread is in a scope until this is dropped. It holds the thread's earlier scope.
pub struct Entered(*const ());

impl Entered {
    /// Enters a new scope of `budget`, inside the thread's current one.
    pub fn new(budget: &Budget) -> Self {
        Self::of(with_current(|outer| Scope::new(budget, outer)))
    }

    fn of(scope: Arc<Scope>) -> Self {
        Self((budgets().enter)(Arc::into_raw(scope).cast()))
    }

    /// As [`Scope::check`], for the calling thread's scope.
    pub fn check() -> Result<(), OverBudget> {
        with_current(|scope| scope.map_or(Ok(()), |scope| scope.check()))
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        let left = (budgets().enter)(self.0);
        if !left.is_null() {
            // SAFETY: the thread held this reference from `Entered::of`, and no longer does.
            unsafe { Scope::release(left.cast()) };
        }
    }
}

impl Budget {
    /// A budget of `cap` bytes. With `usize::MAX` it only measures.
    pub fn new(name: impl AsRef<str>, cap: usize) -> Self {
        (budgets().start)(ptr::null());
        Self(Arc::new(Account {
            name: name.as_ref().into(),
            cap,
            ..Account::default()
        }))
    }

    /// Runs `work`, and charges the budget for what the calling thread allocates meanwhile. Nothing
    /// interrupts `work`, so a long loop should call [`check`](Self::check).
    ///
    /// # Errors
    /// As for [`check`](Self::check), once `work` has returned. Its result is then dropped.
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> Result<T, OverBudget> {
        let _entered = Entered::new(self);
        let result = work();
        Entered::check().map(|()| result)
    }

    /// Runs `future`, and charges the budget for what its polls allocate, on any thread or executor. A
    /// task that it spawns needs a scope of its own.
    ///
    /// # Errors
    /// As for [`check`](Self::check), after each poll. The future is then dropped, with all that it holds.
    pub fn scope<F: IntoFuture>(
        &self,
        future: F,
    ) -> impl Future<Output = Result<F::Output, OverBudget>> + use<F> {
        let (budget, future) = (self.clone(), future.into_future());
        async move {
            let (mut future, mut last) = (pin!(future), None::<Arc<Scope>>);
            poll_fn(|context| {
                let scope = with_current(|outer| {
                    let place = |scope: Option<&Arc<Scope>>| scope.map(Arc::as_ptr);
                    last.take_if(|last| place(last.outer.as_ref()) != place(outer));
                    (last.get_or_insert_with(|| Scope::new(&budget, outer))).clone()
                });
                let _entered = Entered::of(scope);
                let poll = future.as_mut().poll(context);
                Entered::check().map_or_else(|error| Poll::Ready(Err(error)), |()| poll.map(Ok))
            })
            .await
        }
    }

    /// Lets code stop early. It takes a few nanoseconds.
    ///
    /// # Errors
    /// If this budget or one that the calling thread is inside is over its cap. A scope whose own
    /// allocation passed a cap keeps failing, even once the memory is freed.
    pub fn check(&self) -> Result<(), OverBudget> {
        Entered::check().and_then(|()| self.unless(false))
    }
}
