//! The part of NumPy's C interface that we use, bound at run time.
//!
//! The slots and fields named here are the same in NumPy 1.26 and 2.x, which is what lets one
//! wheel serve both.

use std::ffi::{c_int, c_uint, c_void};
use std::mem::transmute_copy;

use pyo3::exceptions::PyImportError;
use pyo3::ffi::{PyObject, PyTypeObject};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyCapsule, PyType};

/// NumPy's `PyArrayObject_fields`.
#[repr(C)]
pub(crate) struct Array {
    pub object: PyObject,
    pub data: *mut u8,
    pub rank: c_int,
    pub shape: *mut isize,
    pub strides: *mut isize,
    pub base: *mut PyObject,
    pub dtype: *mut PyObject,
    pub flags: c_int,
    pub weak_references: *mut PyObject,
    pub buffer_info: *mut c_void,
    pub handler: *mut PyObject,
}

/// The bits of [`Array::flags`].
pub(crate) mod flag {
    use std::ffi::c_int;

    pub const C_CONTIGUOUS: c_int = 0x1;
    pub const F_CONTIGUOUS: c_int = 0x2;
    pub const OWNS_DATA: c_int = 0x4;
    pub const ALIGNED: c_int = 0x100;
    pub const WRITEABLE: c_int = 0x400;
}

/// Places in NumPy's function table.
pub(crate) mod slot {
    pub const ABI_VERSION: usize = 0;
    pub const NEW_FROM_DESCR: usize = 94;
    pub const SET_BASE_OBJECT: usize = 282;
    pub const SET_HANDLER: usize = 304;
    pub const GET_HANDLER: usize = 305;
    pub const DEFAULT_HANDLER: usize = 306;
    /// From NumPy 2 on.
    pub const DTYPE_FUNCTIONS: usize = 365;
    /// These two are in the table for ufuncs. The second is there from NumPy 2 on.
    pub const TAKE_FLAGS: usize = 28;
    pub const REPORT_FLAGS: usize = 46;
}

const OLDEST_RELEASE: Release = (1, 26);
const NEWEST_ABI: c_uint = 0x0200_0000;

/// The major and minor number of a version.
pub(crate) type Release = (u32, u32);

type NewFromDescr = unsafe extern "C" fn(
    subtype: *mut PyTypeObject,
    dtype: *mut PyObject,
    rank: c_int,
    shape: *const isize,
    strides: *const isize,
    data: *mut u8,
    flags: c_int,
    parent: *mut PyObject,
) -> *mut PyObject;

pub(crate) struct NumPy {
    pub release: Release,
    pub module: Py<PyModule>,
    /// The module that is written in C.
    pub core: Py<PyModule>,
    pub array_type: Py<PyType>,
    /// The capsule that every context uses unless it has been given another.
    pub default_capsule: Py<PyCapsule>,
    /// `PyArray_NewFromDescr`, which takes over the reference to the dtype.
    new_from_descr: NewFromDescr,
    /// `PyArray_SetBaseObject`, which takes over the reference to the base.
    set_base: unsafe extern "C" fn(array: *mut PyObject, base: *mut PyObject) -> c_int,
    table: usize,
    set_handler: unsafe extern "C" fn(capsule: *mut PyObject) -> *mut PyObject,
    get_handler: unsafe extern "C" fn() -> *mut PyObject,
    wants_huge_pages: Py<PyAny>,
}

impl NumPy {
    /// Imports NumPy on the first call.
    pub fn get(py: Python<'_>) -> PyResult<&'static Self> {
        static NUMPY: PyOnceLock<NumPy> = PyOnceLock::new();
        if let Some(numpy) = NUMPY.get(py) {
            return Ok(numpy);
        }
        // Import without holding the cell's lock. Otherwise an import hook that calls us, or another
        // thread that does so while it holds the import lock, would deadlock.
        let numpy = Self::bind(py)?;
        numpy.follow_huge_page_switch(py)?;
        crate::spacing::suit(numpy.release);
        Ok(NUMPY.get_or_init(py, || numpy))
    }

    fn bind(py: Python<'_>) -> PyResult<Self> {
        let module = py.import("numpy")?;
        let version: String = module.getattr("__version__")?.extract()?;
        let unsupported = || {
            PyImportError::new_err(format!(
                "ndalloc works with NumPy 1.26 and 2.x, but this is NumPy {version}"
            ))
        };
        let release = parse_release(&version)
            .filter(|&release| release >= OLDEST_RELEASE)
            .ok_or_else(unsupported)?;
        let core = py.import(match release {
            (1, _) => "numpy.core._multiarray_umath",
            _ => "numpy._core._multiarray_umath",
        })?;
        let table = core.getattr("_ARRAY_API")?.cast_into::<PyCapsule>()?;
        let table = table.pointer_checked(None)?.cast::<*const c_void>();

        /// # Safety
        /// The table has that slot, and `T` is the type of the pointer in it.
        unsafe fn read<T>(table: std::ptr::NonNull<*const c_void>, slot: usize) -> T {
            // SAFETY: the table has this slot and it holds a `T`, as this function requires.
            unsafe { transmute_copy(table.add(slot).as_ref()) }
        }

        // SAFETY: the first slot has held this function in every ABI.
        if unsafe { read::<extern "C" fn() -> c_uint>(table, slot::ABI_VERSION) }() > NEWEST_ABI {
            return Err(unsupported());
        }
        // SAFETY: the release and the ABI are ones that have these slots with these types. NumPy
        // is never unloaded, and keeps its default capsule alive.
        unsafe {
            let default_capsule = *read::<*const *mut PyObject>(table, slot::DEFAULT_HANDLER);
            Ok(Self {
                release,
                array_type: module.getattr("ndarray")?.cast_into()?.unbind(),
                default_capsule: Bound::from_borrowed_ptr(py, default_capsule)
                    .cast_into()?
                    .unbind(),
                new_from_descr: read(table, slot::NEW_FROM_DESCR),
                set_base: read(table, slot::SET_BASE_OBJECT),
                table: table.as_ptr().expose_provenance(),
                set_handler: read(table, slot::SET_HANDLER),
                get_handler: read(table, slot::GET_HANDLER),
                wants_huge_pages: core.getattr("_get_madvise_hugepage")?.unbind(),
                module: module.unbind(),
                core: core.unbind(),
            })
        }
    }

    /// The capsule of this context's handler.
    pub fn handler<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyCapsule>> {
        // SAFETY: we are attached, and it returns a new reference or sets an error.
        Ok(unsafe { Bound::from_owned_ptr_or_err(py, (self.get_handler)()) }?.cast_into()?)
    }

    /// Gives this context another handler, and returns the one it had.
    pub fn replace_handler<'py>(
        &self,
        capsule: &Bound<'py, PyCapsule>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        let (py, capsule) = (capsule.py(), capsule.as_ptr());
        // SAFETY: we are attached, and it returns a new reference or sets an error. NumPy checks the
        // capsule's name before it uses the contents.
        Ok(
            unsafe { Bound::from_owned_ptr_or_err(py, (self.set_handler)(capsule)) }?
                .cast_into()?,
        )
    }

    /// NumPy consults `NUMPY_MADVISE_HUGEPAGE` inside its own handler, which ours bypasses.
    pub fn follow_huge_page_switch(&self, py: Python<'_>) -> PyResult<()> {
        if !self.wants_huge_pages.bind(py).call0()?.is_truthy()? {
            ndalloc::set_huge_pages(false);
        }
        Ok(())
    }

    /// # Safety
    /// This release has a function of type `F` in that slot.
    pub unsafe fn function<F>(&self, slot: usize) -> F {
        // SAFETY: the table is static, and has that slot, as this function requires.
        unsafe {
            std::ptr::with_exposed_provenance::<F>(self.table)
                .add(slot)
                .read()
        }
    }

    /// A new array with no base, or null with an exception set. With no `data`, NumPy allocates it.
    /// With no `strides`, the array is contiguous, in Fortran order if `flags` has only that one.
    ///
    /// # Safety
    /// `strides` is null or as long as `shape`. If there is `data`, each item that they reach from it
    /// is one of `dtype`, for as long as the array lives.
    #[inline]
    pub unsafe fn new_array(
        &self,
        dtype: &Py<PyAny>,
        shape: &[isize],
        strides: *const isize,
        data: *mut u8,
        flags: c_int,
    ) -> *mut PyObject {
        // SAFETY: the items are as this function requires. The call takes over a reference to the
        // dtype, so it is given a new one.
        unsafe {
            let (class, dtype) = (
                self.array_type.as_ptr().cast(),
                pyo3::ffi::Py_NewRef(dtype.as_ptr()),
            );
            (self.new_from_descr)(
                class,
                dtype,
                shape.len() as c_int,
                shape.as_ptr(),
                strides,
                data,
                flags,
                std::ptr::null_mut(),
            )
        }
    }

    /// Returns `array`, which now keeps `base` alive; or null with an exception set.
    ///
    /// # Safety
    /// `array` is a result of [`Self::new_array`], which the caller gives up.
    #[inline]
    pub unsafe fn with_base(&self, array: *mut PyObject, base: Bound<'_, PyAny>) -> *mut PyObject {
        // SAFETY: `array` is null or a new array that is ours to drop, as this function requires.
        // The call takes over the reference to `base`, even if it fails.
        unsafe {
            if !array.is_null() && (self.set_base)(array, base.into_ptr()) != 0 {
                pyo3::ffi::Py_DECREF(array);
                return std::ptr::null_mut();
            }
        }
        array
    }

    /// The fields of `object`, if it is an array.
    pub fn as_array(&self, object: &Bound<'_, PyAny>) -> Option<*mut Array> {
        // Check the real type, because `isinstance` trusts an object's `__class__`.
        // SAFETY: both are live objects, and the second is a type.
        let is_array = unsafe {
            pyo3::ffi::PyObject_TypeCheck(object.as_ptr(), self.array_type.as_ptr().cast())
        };
        (is_array != 0).then(|| object.as_ptr().cast())
    }
}

fn parse_release(version: &str) -> Option<Release> {
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}
