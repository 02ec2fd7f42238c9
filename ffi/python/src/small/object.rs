//! Python objects, read with no call into the interpreter.
//!
//! The stable ABI makes each such read a call, and PyO3 adds bookkeeping around it. Together they
//! would take as long as a short cut may. [`layouts_hold`] checks what we assume instead.

use std::ffi::c_ulong;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::slice;

use pyo3::ffi::{self, PyObject, PyTypeObject, PyVarObject};
use pyo3::prelude::*;
use pyo3::type_object::PyTypeInfo;
use pyo3::types::{PyFloat, PyInt, PyList, PySlice, PyString, PyTuple};

/// A borrowed reference, on a thread that is attached to the interpreter.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub(crate) struct Object<'a>(NonNull<PyObject>, PhantomData<&'a PyObject>);

/// An owned reference, on a thread that is attached to the interpreter.
#[repr(transparent)]
pub(crate) struct Owned(NonNull<PyObject>);

/// NumPy has set an exception.
pub(crate) struct Raised;

impl Raised {
    /// For a short cut that goes on to decline, so that NumPy raises it again.
    pub fn clear(self) {
        or_clear(std::ptr::null_mut::<PyObject>());
    }
}

pub(crate) type Vectorcall = unsafe extern "C" fn(
    *mut PyObject,
    *const *mut PyObject,
    usize,
    *mut PyObject,
) -> *mut PyObject;

/// The places of a type object's fields, in words after its head.
#[derive(Clone, Copy)]
pub(crate) enum TypeField {
    BasicSize = 1,
    Dealloc = 3,
    VectorcallOffset = 4,
    AsNumber = 9,
    AsSequence = 10,
    AsMapping = 11,
    Hash = 12,
    Flags = 18,
    #[cfg(not(Py_GIL_DISABLED))]
    IterNext = 25,
    Alloc = 35,
    Free = 37,
}

impl TypeField {
    #[inline(always)]
    pub fn of(self, class: *mut PyTypeObject) -> *mut usize {
        let fields = class.cast::<PyVarObject>().wrapping_add(1);
        fields.cast::<usize>().wrapping_add(self as usize)
    }
}

impl<'a> Object<'a> {
    /// # Safety
    /// The thread is attached, and `object` is not null and lives for `'a`.
    #[inline(always)]
    pub unsafe fn from_ptr(object: *mut PyObject) -> Self {
        // SAFETY: it is not null, as this function requires.
        Self(unsafe { NonNull::new_unchecked(object) }, PhantomData)
    }

    #[inline(always)]
    pub fn of<T>(object: &'a Bound<'_, T>) -> Self {
        // SAFETY: a `Bound` is a live object on an attached thread.
        unsafe { Self::from_ptr(object.as_ptr()) }
    }

    #[inline(always)]
    pub fn none() -> Self {
        // SAFETY: `None` always lives, and short cuts run on attached threads.
        unsafe { Self::from_ptr(ffi::Py_None()) }
    }

    #[inline(always)]
    pub fn ptr(self) -> *mut PyObject {
        self.0.as_ptr()
    }

    #[inline(always)]
    pub fn py(self) -> Python<'a> {
        // SAFETY: an `Object` exists only on an attached thread.
        unsafe { Python::assume_attached() }
    }

    pub fn bound(self) -> Bound<'a, PyAny> {
        // SAFETY: the object is alive.
        unsafe { Bound::from_borrowed_ptr(self.py(), self.ptr()) }
    }

    #[inline(always)]
    pub fn class(self) -> *mut PyTypeObject {
        // SAFETY: the object is alive.
        unsafe { ffi::Py_TYPE(self.ptr()) }
    }

    /// Whether its type is exactly `T`.
    #[inline(always)]
    pub fn is<T: PyTypeInfo>(self) -> bool {
        self.class() == T::type_object_raw(self.py())
    }

    /// The address after the object's head. Scalars of Python and of NumPy keep their value there.
    #[inline(always)]
    pub fn body<T>(self) -> *mut T {
        self.ptr().wrapping_add(1).cast()
    }

    /// Itself, unless it is `None`.
    #[inline(always)]
    pub fn given(self) -> Option<Self> {
        (self != Self::none()).then_some(self)
    }

    #[inline(always)]
    pub fn is_ellipsis(self) -> bool {
        // SAFETY: this only gives the address of a static object.
        self.ptr() == unsafe { ffi::Py_Ellipsis() }
    }

    #[inline(always)]
    pub fn bool(self) -> Option<bool> {
        // SAFETY: these only give the addresses of two static objects.
        let (yes, no) = unsafe { (ffi::Py_True(), ffi::Py_False()) };
        (self.ptr() == yes || self.ptr() == no).then_some(self.ptr() == yes)
    }

    /// The value of an `int` that fits a word.
    #[inline(always)]
    pub fn int(self) -> Option<isize> {
        if !self.is::<PyInt>() {
            return None;
        }
        let mut overflow = 0;
        // SAFETY: it is a live `int`, for which this raises nothing.
        let value = unsafe { ffi::PyLong_AsLongLongAndOverflow(self.ptr(), &mut overflow) };
        isize::try_from(value).ok().filter(|_| overflow == 0)
    }

    #[inline(always)]
    pub fn text(self) -> Option<&'a [u8]> {
        if !self.is::<PyString>() {
            return None;
        }
        let mut length = 0;
        // SAFETY: it is a live `str`, which keeps the bytes that the call returns.
        unsafe {
            let start = or_clear(ffi::PyUnicode_AsUTF8AndSize(self.ptr(), &mut length).cast_mut())?;
            Some(slice::from_raw_parts(
                start.as_ptr().cast(),
                length as usize,
            ))
        }
    }

    #[inline(always)]
    pub fn tuple(self) -> Option<&'a [Self]> {
        // SAFETY: a tuple's items follow its fixed part, never change, and live as long as it does.
        self.is::<PyTuple>().then(|| unsafe {
            let items = self.ptr().byte_add(*TypeField::BasicSize.of(self.class()));
            slice::from_raw_parts(items.cast(), ffi::Py_SIZE(self.ptr()) as usize)
        })
    }

    /// The start, stop and step of a slice.
    #[inline(always)]
    pub fn slice(self) -> Option<[Self; 3]> {
        // SAFETY: these are a slice's fields. They never change, and live as long as it does.
        self.is::<PySlice>().then(|| unsafe { *self.body() })
    }

    /// The length of a list or a tuple.
    #[inline(always)]
    pub fn length(self) -> Option<usize> {
        // SAFETY: both types have a size.
        (self.is::<PyList>() || self.is::<PyTuple>())
            .then(|| unsafe { ffi::Py_SIZE(self.ptr()) } as usize)
    }

    /// An item of a list or a tuple. It is owned, because the list may change while we use it.
    #[inline(always)]
    pub fn item(self, index: usize) -> Option<Owned> {
        if !self.is::<PyList>() {
            return Some(self.tuple()?.get(index)?.own());
        }
        #[cfg(Py_GIL_DISABLED)]
        // SAFETY: it is a live list, and the call returns a new reference or sets an error.
        return unsafe { Owned::or_clear(ffi::PyList_GetItemRef(self.ptr(), index as isize)) };
        #[cfg(not(Py_GIL_DISABLED))]
        // SAFETY: a list's first field points to its items, and we hold the GIL.
        (index < self.length()?).then(|| unsafe {
            let items = *self
                .ptr()
                .cast::<PyVarObject>()
                .add(1)
                .cast::<*const Self>();
            (*items.add(index)).own()
        })
    }

    /// The C function through which CPython would call this object with a vector of arguments.
    #[inline(always)]
    pub fn vectorcall(self) -> Option<Vectorcall> {
        const HAS_VECTORCALL: c_ulong = 1 << 11;
        // SAFETY: a type with that flag keeps the function, or null, at the offset that it states.
        unsafe {
            let has_one =
                *TypeField::Flags.of(self.class()).cast::<c_ulong>() & HAS_VECTORCALL != 0;
            has_one.then(|| {
                *self
                    .ptr()
                    .byte_add(*TypeField::VectorcallOffset.of(self.class()))
                    .cast()
            })?
        }
    }

    #[inline(always)]
    pub fn own(self) -> Owned {
        // SAFETY: the object is alive, and the thread is attached.
        unsafe {
            match plain_count(self.ptr()) {
                Some(count) => *count += 1,
                None => ffi::Py_INCREF(self.ptr()),
            }
        }
        Owned(self.0)
    }
}

/// The object's reference count, if we may change it by one with a plain store, as a C module for
/// the stable ABI of 3.10 does. CPython itself handles the rest: threads without a GIL, and
/// immortal objects, whose count reads as negative.
///
/// # Safety
/// `object` is alive.
#[inline(always)]
unsafe fn plain_count(object: *mut PyObject) -> Option<*mut isize> {
    let count = object.cast::<isize>();
    // SAFETY: with a GIL, the count is an object's first field.
    (cfg!(not(Py_GIL_DISABLED)) && unsafe { *count } as i32 > 0).then_some(count)
}

/// A short cut never raises, so a call that fails makes it decline.
#[inline(always)]
fn or_clear<T>(result: *mut T) -> Option<NonNull<T>> {
    if result.is_null() {
        // SAFETY: short cuts run on attached threads.
        unsafe { ffi::PyErr_Clear() };
    }
    NonNull::new(result)
}

impl Owned {
    /// # Safety
    /// The thread is attached, and `object` is a reference that the caller gives up.
    #[inline(always)]
    pub unsafe fn from_ptr(object: *mut PyObject) -> Self {
        // SAFETY: a reference is not null.
        Self(unsafe { NonNull::new_unchecked(object) })
    }

    /// # Safety
    /// The thread is attached. `object` is a new reference, or null after an error.
    #[inline(always)]
    pub unsafe fn or_clear(object: *mut PyObject) -> Option<Self> {
        or_clear(object).map(Self)
    }

    #[inline(always)]
    pub fn get(&self) -> Object<'_> {
        Object(self.0, PhantomData)
    }

    #[inline(always)]
    pub fn into_ptr(self) -> *mut PyObject {
        ManuallyDrop::new(self).0.as_ptr()
    }
}

impl Drop for Owned {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: this reference is ours to give up, and the thread is attached.
        unsafe {
            match plain_count(self.0.as_ptr()) {
                Some(count) if *count as i32 > 1 => *count -= 1,
                _ => ffi::Py_DECREF(self.0.as_ptr()),
            }
        }
    }
}

/// Whether this interpreter lays its objects out as this module reads them.
pub(super) fn layouts_hold(py: Python<'_>) -> PyResult<bool> {
    let float = PyFloat::new(py, 1.5);
    let (tuple, list) = (PyTuple::new(py, [&float])?, PyList::new(py, [&float])?);
    let (float, slice) = (Object::of(&float), PySlice::new(py, 1, 2, 3));
    // SAFETY: each read lies within its object, and is only compared until it is known to be right.
    unsafe {
        let has = |field: TypeField, slot| {
            *field.of(float.class()) == ffi::PyType_GetSlot(float.class(), slot).addr()
        };
        let step = slice.getattr("step")?;
        Ok(has(TypeField::Dealloc, ffi::Py_tp_dealloc)
            && has(TypeField::Hash, ffi::Py_tp_hash)
            && has(TypeField::Alloc, ffi::Py_tp_alloc)
            && *float.body::<f64>() == 1.5
            && Object::of(&tuple).tuple() == Some(&[float])
            && Object::of(&slice).slice().map(|parts| parts[2]) == Some(Object::of(&step))
            && Object::of(&list)
                .item(0)
                .is_some_and(|item| item.get() == float))
    }
}
