//! What the short cuts would otherwise look up on each call.

use std::ffi::{c_char, c_int, c_void};
use std::ops::RangeInclusive;
use std::sync::OnceLock;

use pyo3::ffi::{self, PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::dtypes::Dtypes;
use super::object::{self, Object};
use crate::numpy::{NumPy, Release, slot};

/// The short cuts rely on more than NumPy promises, so they are taken only with these releases.
pub(super) const TESTED: RangeInclusive<Release> = (2, 0)..=(2, 6);

/// Places in [`Known::reductions`].
pub(super) mod reduction {
    pub const SUM: usize = 0;
    pub const PROD: usize = 1;
    pub const MAX: usize = 2;
    pub const MIN: usize = 3;
    pub const ANY: usize = 4;
    pub const ALL: usize = 5;
}

pub(crate) struct Known {
    pub numpy: &'static NumPy,
    pub dtypes: Dtypes,
    pub can_read_objects: bool,
    pub(super) array_type: *mut PyTypeObject,
    /// `numpy.False_` and `numpy.True_`.
    pub(super) bools: [Py<PyAny>; 2],
    pub(super) matmul: Py<PyAny>,
    /// The ufunc behind each of the methods such as `sum`.
    pub(super) reductions: [Py<PyAny>; 6],
    /// The ufuncs of `+`, `-`, `*` and `/`.
    pub(super) operators: [Py<PyAny>; 4],
    /// The default of some arguments, `numpy._NoValue`.
    pub(super) no_value: Py<PyAny>,
    /// The context variable of NumPy's handler. Finding it fails while the interpreter shuts down.
    handler_variable: Option<Py<PyAny>>,
    /// The context variable of `numpy.errstate` and `numpy.setbufsize`. NumPy 1 has none.
    settings_variable: Option<Py<PyAny>>,
    ufunc_table: *const *const c_void,
}

// SAFETY: the pointers are to NumPy's static data, which is only read through them.
unsafe impl Sync for Known {}
// SAFETY: as for `Sync`.
unsafe impl Send for Known {}

static KNOWN: OnceLock<Known> = OnceLock::new();

/// For code that can be reached only after [`Known::get`] has succeeded.
#[inline(always)]
pub(crate) fn known() -> &'static Known {
    KNOWN
        .get()
        .expect("no short cut is in place until NumPy is known")
}

impl Known {
    #[inline(always)]
    pub fn if_ready() -> Option<&'static Self> {
        KNOWN.get()
    }

    /// Imports NumPy on the first call.
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        if let Some(known) = KNOWN.get() {
            return Ok(known);
        }
        let numpy = NumPy::get(py)?;
        let (module, core) = (numpy.module.bind(py), numpy.core.bind(py));
        let table = core.getattr("_UFUNC_API")?.cast_into::<PyCapsule>()?;
        let ufuncs = [
            "add",
            "multiply",
            "maximum",
            "minimum",
            "logical_or",
            "logical_and",
        ];
        let [sum, prod, max, min, any, all] =
            ufuncs.map(|name| core.getattr(name).map(Bound::unbind));
        let [plus, minus, times, over] = ["add", "subtract", "multiply", "divide"]
            .map(|name| core.getattr(name).map(Bound::unbind));
        let known = Self {
            numpy,
            dtypes: Dtypes::new(py, numpy, TESTED.contains(&numpy.release))?,
            can_read_objects: object::layouts_hold(py)?,
            array_type: numpy.array_type.as_ptr().cast(),
            bools: [
                module.getattr("False_")?.unbind(),
                module.getattr("True_")?.unbind(),
            ],
            matmul: core.getattr("matmul")?.unbind(),
            reductions: [sum?, prod?, max?, min?, any?, all?],
            operators: [plus?, minus?, times?, over?],
            no_value: module.getattr("_NoValue")?.unbind(),
            handler_variable: handler_variable(py, numpy).ok().map(Bound::unbind),
            settings_variable: core.getattr_opt("_extobj_contextvar")?.map(Bound::unbind),
            ufunc_table: table.pointer_checked(None)?.as_ptr().cast(),
        };
        Ok(KNOWN.get_or_init(|| known))
    }

    /// Whether this context uses NumPy's default handler. A context that sets another holds a
    /// reference to the variable, so usually its count gives the answer with no lookup.
    #[inline(always)]
    pub fn has_default_handler(&self) -> bool {
        let Some(variable) = &self.handler_variable else {
            return false;
        };
        // SAFETY: we hold one reference to the variable. NumPy holds another.
        let is_unset = unsafe { ffi::Py_REFCNT(variable.as_ptr()) } == 2;
        is_unset
            || value_of(variable)
                .is_some_and(|set| set.get().ptr() == self.numpy.default_capsule.as_ptr())
    }

    /// Whether NumPy's iterator would give a loop this many items at once. A program can set that.
    #[inline(always)]
    pub(super) fn fits_buffer(&self, count: isize) -> bool {
        const SMALLEST: isize = 16;
        let size = || {
            let settings = value_of(self.settings_variable.as_ref()?)?;
            // SAFETY: NumPy sets the variable only to such a capsule, whose second word is the size.
            unsafe {
                let fields =
                    ffi::PyCapsule_GetPointer(settings.get().ptr(), c"numpy.ufunc.extobj".as_ptr());
                Some(*fields.cast::<isize>().add(1))
            }
        };
        count <= SMALLEST || size().is_some_and(|size| count <= size)
    }

    /// Does `work`, and returns the floating-point flags that it set.
    ///
    /// Reading the flags takes as long as a short loop. So if `work` can be repeated, we clear them
    /// beforehand only once we have found some set.
    #[inline(always)]
    pub(super) fn flags_of(&self, mut can_repeat: bool, mut work: impl FnMut()) -> c_int {
        if !can_repeat {
            self.take_flags();
        }
        loop {
            work();
            let flags = self.take_flags();
            if flags == 0 || !std::mem::take(&mut can_repeat) {
                return flags;
            }
        }
    }

    /// Clears the floating-point flags, and returns those that were set.
    #[inline(always)]
    pub(super) fn take_flags(&self) -> c_int {
        if !crate::os::may_have_float_flags() {
            return 0;
        }
        // SAFETY: that slot holds `PyUFunc_getfperr`, which has this signature.
        unsafe {
            (*self
                .ufunc_table
                .add(slot::TAKE_FLAGS)
                .cast::<extern "C" fn() -> c_int>())()
        }
    }

    /// Has NumPy warn or raise for `flags`, as `numpy.errstate` says. False if it raised.
    ///
    /// # Safety
    /// This is NumPy 2, and `name` is a C string.
    #[cold]
    pub(super) unsafe fn report_flags(&self, name: *const c_char, flags: c_int) -> bool {
        type Report = unsafe extern "C" fn(*const c_char, c_int) -> c_int;
        // SAFETY: in NumPy 2 that slot holds `PyUFunc_GiveFloatingpointErrors`.
        unsafe { (*self.ufunc_table.add(slot::REPORT_FLAGS).cast::<Report>())(name, flags) >= 0 }
    }
}

#[inline(never)]
fn value_of(variable: &Py<PyAny>) -> Option<object::Owned> {
    type Get = unsafe extern "C" fn(*mut PyObject, *mut PyObject, *mut *mut PyObject) -> c_int;
    static GET: OnceLock<Option<Get>> = OnceLock::new();
    // SAFETY: this is the documented signature. The function is outside the stable ABI.
    let get = GET.get_or_init(|| unsafe {
        std::mem::transmute(crate::os::python_symbol(c"PyContextVar_Get"))
    });
    let mut value = std::ptr::null_mut();
    // SAFETY: the thread is attached. The call stores a new reference, or leaves null.
    unsafe {
        (*get)?(variable.as_ptr(), std::ptr::null_mut(), &mut value);
        object::Owned::or_clear(value)
    }
}

/// NumPy does not export the variable, so we set it in an empty context and look there.
fn handler_variable<'py>(py: Python<'py>, numpy: &'static NumPy) -> PyResult<Bound<'py, PyAny>> {
    let set = pyo3::types::PyCFunction::new_closure(py, None, None, |arguments, _| {
        numpy
            .replace_handler(numpy.default_capsule.bind(arguments.py()))
            .map(drop)
    })?;
    let context = py.import("contextvars")?.call_method0("Context")?;
    context.call_method1("run", (set,))?;
    context
        .try_iter()?
        .next()
        .expect("the call set one variable")
}

impl Object<'_> {
    /// The value of an `int` or of one of NumPy's integers, as a length or an index.
    #[inline(always)]
    pub fn index(self) -> Option<isize> {
        self.int().or_else(|| {
            let dtypes = &known().dtypes;
            let dtype = dtypes
                .of_scalar(self)
                .filter(|&dtype| dtype != dtypes.bool)?;
            // SAFETY: a scalar's body is an item of its dtype.
            unsafe { dtype.integer(self.body()) }?.try_into().ok()
        })
    }
}
