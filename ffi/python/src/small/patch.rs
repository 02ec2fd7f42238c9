//! Putting short cuts in place of NumPy's C functions, and taking them out again.
//!
//! Each patch changes one function pointer, in a method's definition, a type or a ufunc. The
//! objects stay the same, so a patch also reaches `from numpy import empty`. A short cut stays
//! correct after its patch is undone, in case other code has kept its address.

use std::ffi::c_int;
use std::mem::{self, transmute_copy};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use pyo3::exceptions::PyTypeError;
use pyo3::ffi::{self, PyMethodDef, PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::types::PyCFunction;

use super::object::{Object, Owned, Raised, TypeField};

/// The function that a short cut stands in for. It is set before the patch, and never changes.
pub(crate) struct Original(AtomicUsize);

impl Original {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// # Safety
    /// It has been set, and `F` is its type.
    #[inline(always)]
    pub unsafe fn get<F: Copy>(&self) -> F {
        // SAFETY: it is the address of such a function, as this function requires.
        unsafe { transmute_copy(&self.0.load(Relaxed)) }
    }
}

pub(crate) struct Patch {
    place: &'static AtomicUsize,
    original: &'static Original,
    ours: usize,
}

impl Patch {
    /// # Safety
    /// `place` is writeable for good, and holds a function of the same type as `ours`.
    pub unsafe fn new(place: *mut usize, original: &'static Original, ours: *const ()) -> Self {
        // SAFETY: it is valid for good, as this function requires.
        let place = unsafe { AtomicUsize::from_ptr(place) };
        _ = original
            .0
            .compare_exchange(0, place.load(Relaxed), Relaxed, Relaxed);
        Self {
            place,
            original,
            ours: ours.expose_provenance(),
        }
    }

    /// # Safety
    /// `class` is static, and `ours` has the type of that field.
    pub unsafe fn of_type(
        class: *mut PyTypeObject,
        field: TypeField,
        original: &'static Original,
        ours: *const (),
    ) -> Self {
        // SAFETY: a static type is writeable and is never freed.
        unsafe { Self::new(field.of(class), original, ours) }
    }

    /// `function` is a built-in function of NumPy or CPython, or such a method bound to any object.
    ///
    /// # Safety
    /// Each entry's function suits its flags.
    pub unsafe fn of_function(
        function: &Bound<'_, PyAny>,
        original: &'static Original,
        entries: &[(c_int, *const ())],
    ) -> PyResult<Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let definition = definition(function)?;
        // SAFETY: the definitions in NumPy and CPython are static and writeable.
        unsafe {
            let entry = entries
                .iter()
                .find(|entry| entry.0 == (*definition).ml_flags);
            let ours = entry
                .ok_or_else(|| PyTypeError::new_err(format!("{function} has changed")))?
                .1;
            let [patched, copy] = &UNPATCHED[COUNT.fetch_add(1, Relaxed)];
            copy.store(
                Box::into_raw(Box::new(definition.read())).expose_provenance(),
                Relaxed,
            );
            patched.store(definition.addr(), Relaxed);
            Ok(Self::new(
                (&raw mut (*definition).ml_meth).cast(),
                original,
                ours,
            ))
        }
    }

    /// If another library has put its own function there, that stays.
    pub fn switch(&self, on: bool) {
        let original = self.original.0.load(Relaxed);
        let (old, new) = if on {
            (original, self.ours)
        } else {
            (self.ours, original)
        };
        // Release, so that a thread that calls our function finds the original set.
        _ = self
            .place
            .compare_exchange(old, new, std::sync::atomic::Ordering::Release, Relaxed);
    }
}

pub(crate) fn definition(function: &Bound<'_, PyAny>) -> PyResult<*mut PyMethodDef> {
    let function = function.cast::<PyCFunction>()?;
    // SAFETY: a built-in function's first field is its definition.
    Ok(unsafe { *Object::of(function).body() })
}

/// A short cut for a built-in function or method, in each convention that NumPy has used for one.
pub(super) struct Method {
    pub original: &'static Original,
    pub entries: [(c_int, *const ()); 4],
}

/// Makes a [`Method`] from a `fn(Object, Call) -> Option<impl Reply>`, whose first argument is the
/// array, the ufunc or the module.
macro_rules! method {
    ($cut:expr) => {{
        use pyo3::ffi::{METH_FASTCALL, METH_KEYWORDS, METH_VARARGS, PyObject};
        use $crate::small::call::Call;
        use $crate::small::object::Object;
        use $crate::small::patch::{Method, Original, answer};
        type P = *mut PyObject;
        static ORIGINAL: Original = Original::new();

        #[inline(always)]
        fn cut(this: P, call: Call<'_>) -> Option<P> {
            // SAFETY: each of NumPy's functions has a `self`, which is its module, and that is alive.
            let this = unsafe { Object::from_ptr(this) };
            answer($cut(this, call))
        }
        unsafe extern "C" fn vector_and_names(
            this: P,
            values: *const P,
            count: usize,
            names: P,
        ) -> P {
            // SAFETY: CPython calls this as it would the original, which has the same type.
            unsafe {
                cut(this, Call::of_vector(values, count, names)).unwrap_or_else(|| {
                    ORIGINAL.get::<unsafe extern "C" fn(P, *const P, usize, P) -> P>()(
                        this, values, count, names,
                    )
                })
            }
        }
        /// One copy of the short cut for the rarer conventions.
        #[inline(never)]
        fn shared(this: P, call: Call<'_>) -> Option<P> {
            cut(this, call)
        }
        unsafe extern "C" fn vector(this: P, values: *const P, count: usize) -> P {
            type Entry = unsafe extern "C" fn(P, *const P, usize) -> P;
            // SAFETY: as above.
            unsafe {
                shared(this, Call::of_vector(values, count, std::ptr::null_mut()))
                    .unwrap_or_else(|| ORIGINAL.get::<Entry>()(this, values, count))
            }
        }
        unsafe extern "C" fn tuple_and_names(this: P, values: P, names: P) -> P {
            type Entry = unsafe extern "C" fn(P, P, P) -> P;
            // SAFETY: as above.
            unsafe {
                Call::of_tuple(values, names, |call| shared(this, call))
                    .unwrap_or_else(|| ORIGINAL.get::<Entry>()(this, values, names))
            }
        }
        unsafe extern "C" fn tuple(this: P, values: P) -> P {
            // SAFETY: as above.
            unsafe {
                Call::of_tuple(values, std::ptr::null_mut(), |call| shared(this, call))
                    .unwrap_or_else(|| ORIGINAL.get::<pyo3::ffi::PyCFunction>()(this, values))
            }
        }
        Method {
            original: &ORIGINAL,
            entries: [
                (METH_FASTCALL | METH_KEYWORDS, vector_and_names as _),
                (METH_FASTCALL, vector as _),
                (METH_VARARGS | METH_KEYWORDS, tuple_and_names as _),
                (METH_VARARGS, tuple as _),
            ],
        }
    }};
}
pub(super) use method;

impl Method {
    pub fn patch(self, function: &Bound<'_, PyAny>) -> PyResult<Patch> {
        // SAFETY: `method!` gives each entry the flags of its convention.
        unsafe { Patch::of_function(function, self.original, &self.entries) }
    }
}

/// For each definition that we patch: its address, and that of a copy that we do not patch.
static UNPATCHED: [[AtomicUsize; 2]; 40] = [const { [const { AtomicUsize::new(0) }; 2] }; 40];
static HASH: Original = Original::new();

/// A built-in function's hash depends on its C function. If a patch changed it, `numpy.empty` would
/// go missing from dictionaries, such as Numba's table of the functions that it can compile.
pub(super) fn keep_hashes(py: Python<'_>) -> PyResult<()> {
    unsafe extern "C" fn hash(function: *mut PyObject) -> isize {
        /// The fields that the hash reads.
        #[repr(C)]
        struct Start(PyObject, *const PyMethodDef, *mut PyObject);
        // SAFETY: CPython calls this with a built-in function. The original reads only the start of
        // its argument, and keeps no reference to it.
        unsafe {
            let mut start = mem::ManuallyDrop::new(function.cast::<Start>().read());
            let Some([_, copy]) = UNPATCHED
                .iter()
                .find(|[patched, _]| patched.load(Relaxed) == start.1.addr())
            else {
                return HASH.get::<ffi::hashfunc>()(function);
            };
            start.1 = ptr::with_exposed_provenance(copy.load(Relaxed));
            HASH.get::<ffi::hashfunc>()(&raw mut start.0)
        }
    }
    let method = py.get_type::<PyCFunction>().getattr("__hash__")?;
    // SAFETY: the type is static, and keeps its method, whose fifth field is the function that it
    // calls. Our function has the type of both places.
    unsafe {
        Patch::of_type(
            &raw mut ffi::PyCFunction_Type,
            TypeField::Hash,
            &HASH,
            hash as _,
        )
        .switch(true);
        Patch::new(Object::of(&method).body::<usize>().add(4), &HASH, hash as _).switch(true);
    }
    Ok(())
}

/// What a short cut gives back when it does not decline.
pub(crate) trait Reply {
    /// A new reference, or null with an exception set.
    fn into_ptr(self) -> *mut PyObject;
}

impl Reply for Owned {
    #[inline(always)]
    fn into_ptr(self) -> *mut PyObject {
        self.into_ptr()
    }
}

/// For a slot that returns a status.
impl Reply for () {
    #[inline(always)]
    fn into_ptr(self) -> *mut PyObject {
        ptr::null_mut()
    }
}

impl Reply for Result<Owned, Raised> {
    #[inline(always)]
    fn into_ptr(self) -> *mut PyObject {
        self.map_or(ptr::null_mut(), Owned::into_ptr)
    }
}

/// Spares each declined call a look at the thread's exception, until one has been interrupted.
static WAS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// For an exception that is not about the call, such as Ctrl-C's. The short cut must then decline.
pub(super) fn interrupt(py: Python<'_>, error: PyErr) {
    WAS_INTERRUPTED.store(true, Relaxed);
    error.restore(py);
}

static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static TAKEN: AtomicUsize = AtomicUsize::new(0);

/// What to return to CPython, or None if the call goes to NumPy.
#[inline(always)]
pub(crate) fn answer(reply: Option<impl Reply>) -> Option<*mut PyObject> {
    let Some(reply) = reply.map(Reply::into_ptr) else {
        // SAFETY: short cuts run on attached threads.
        let is_raised = || !unsafe { ffi::PyErr_Occurred() }.is_null();
        return (WAS_INTERRUPTED.load(Relaxed) && is_raised()).then(ptr::null_mut);
    };
    if IS_COUNTING.load(Relaxed) {
        TAKEN.fetch_add(1, Relaxed);
    }
    Some(reply)
}

/// For tests: how many short cuts have been taken since the first call of this function.
#[pyfunction]
pub(crate) fn short_cuts_taken() -> usize {
    IS_COUNTING.store(true, Relaxed);
    TAKEN.load(Relaxed)
}
