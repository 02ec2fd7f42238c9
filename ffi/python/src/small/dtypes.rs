//! NumPy's built-in dtypes for bool and numbers, and what NumPy says about each pair of them.
//!
//! A dtype is recognised by its address. A byte-swapped dtype, or one with metadata, is another
//! object, so calls that use it are left to NumPy.

use std::ffi::{c_int, c_void};
use std::ptr;

use pyo3::ffi::{PyObject, PyTypeObject};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyString};
use rustc_hash::FxHashMap;

use super::object::Object;
use crate::numpy::{NumPy, slot};

const CODES: &str = "?bBhHiIlLqQfdgFDGe";
const UNUSUAL: &str = "egG";
/// NumPy's type numbers for those are all less than this.
const NUMBERS: usize = 24;

/// NumPy's `PyArray_Descr`, up to its flags.
#[repr(C)]
struct Descr {
    object: PyObject,
    scalar_type: *mut PyTypeObject,
    characters: [u8; 4],
    number: c_int,
    /// From NumPy 2 on.
    flags: u64,
}

/// Whether items of this dtype must be cleared before their memory is freed.
///
/// # Safety
/// `descr` is a live dtype of NumPy 2.
#[inline(always)]
pub(super) unsafe fn holds_references(descr: *mut PyObject) -> bool {
    // SAFETY: such a dtype has this field. The bit is `NPY_ITEM_REFCOUNT`.
    unsafe { (*descr.cast::<Descr>()).flags & 1 != 0 }
}

pub(super) type Cast = unsafe extern "C" fn(
    *const [usize; 8],
    *const [*mut u8; 2],
    *const isize,
    *const [isize; 2],
    *mut c_void,
) -> c_int;
pub(super) type Search = unsafe extern "C" fn(*const u8, isize, *mut isize, *mut c_void) -> c_int;

/// NumPy's `PyArray_ArrFuncs`.
#[repr(C)]
pub(super) struct Functions {
    _casts_and_items: [usize; 26],
    pub argmax: Option<Search>,
    _others: [usize; 19],
    pub argmin: Option<Search>,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Kind {
    Bool,
    Signed,
    Unsigned,
    Real,
    Complex,
}

pub(crate) struct Dtype {
    pub object: Py<PyAny>,
    pub scalar_type: Py<PyAny>,
    pub size: isize,
    pub number: u8,
    pub kind: Kind,
    /// Half and extended precision, which NumPy converts in more than one way.
    pub is_unusual: bool,
    /// None, like all the casts, unless the release is a tested one.
    pub(super) functions: Option<&'static Functions>,
    /// By type number, what `numpy.promote_types` gives.
    promotions: [u8; NUMBERS],
    casts: [Option<Cast>; NUMBERS],
}

impl PartialEq for Dtype {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Dtype {
    /// NumPy's loop that converts a run of items to `to`.
    #[inline(always)]
    pub(super) fn cast_to(&self, to: &Self) -> Option<Cast> {
        *self.casts.get(to.number as usize)?
    }

    /// The value of a bool or an integer.
    ///
    /// # Safety
    /// `item` points to an aligned item of this dtype.
    #[inline]
    pub(super) unsafe fn integer(&self, item: *const u8) -> Option<i128> {
        // SAFETY: each arm reads an item of this dtype's size.
        Some(unsafe {
            match (self.kind, self.size) {
                (Kind::Signed, 8) => item.cast::<i64>().read().into(),
                (Kind::Signed, 4) => item.cast::<i32>().read().into(),
                (Kind::Signed, 2) => item.cast::<i16>().read().into(),
                (Kind::Signed, 1) => item.cast::<i8>().read().into(),
                (Kind::Unsigned, 8) => item.cast::<u64>().read().into(),
                (Kind::Unsigned, 4) => item.cast::<u32>().read().into(),
                (Kind::Unsigned, 2) => item.cast::<u16>().read().into(),
                (Kind::Unsigned | Kind::Bool, 1) => item.read().into(),
                _ => return None,
            }
        })
    }
}

pub(crate) struct Dtypes {
    by_number: [Option<&'static Dtype>; NUMBERS],
    /// By address, the objects that name a dtype, such as `float` or `"i4"`. Each is kept alive, so
    /// that no other object can come to have its address.
    by_name: FxHashMap<usize, (&'static Dtype, Py<PyAny>)>,
    /// What NumPy makes of Python's four kinds of number.
    pub bool: &'static Dtype,
    pub int: &'static Dtype,
    pub float: &'static Dtype,
    pub complex: &'static Dtype,
}

impl Dtypes {
    pub fn new(py: Python<'_>, numpy: &NumPy, is_tested: bool) -> PyResult<Self> {
        let module = numpy.module.bind(py);
        let (convert, promote) = (module.getattr("dtype")?, module.getattr("promote_types")?);
        let number = |dtype: &Bound<'_, PyAny>| dtype.getattr("num")?.extract::<u8>();
        let all = CODES.chars().map(|code| convert.call1((code,)));
        let all = all.collect::<PyResult<Vec<_>>>()?;

        let builtins = [
            py.get_type::<PyBool>(),
            py.get_type::<PyInt>(),
            py.get_type::<PyFloat>(),
            py.get_type::<PyComplex>(),
        ];
        let interned = |text: &str| PyString::intern(py, text).into_any();
        let mut names = Vec::from(builtins.clone().map(Bound::into_any));
        names.extend(["bool", "int", "float", "complex"].map(interned));
        let mut by_number = [None; NUMBERS];
        for (code, dtype) in CODES.chars().zip(&all) {
            let (kind, size): (char, isize) = (
                dtype.getattr("kind")?.extract()?,
                dtype.getattr("itemsize")?.extract()?,
            );
            let (mut promotions, mut casts) = ([0; NUMBERS], [None; NUMBERS]);
            for other in &all {
                promotions[number(other)? as usize] = number(&promote.call1((dtype, other))?)?;
                if is_tested {
                    casts[number(other)? as usize] = plain_cast(numpy, dtype, other)?;
                }
            }
            let scalar_type = dtype.getattr("type")?;
            // `dtype.name` would import a module, which fails while the interpreter shuts down.
            let name = scalar_type.getattr("__name__")?.to_string();
            names.extend([name, format!("{kind}{size}"), code.into()].map(|text| interned(&text)));
            names.extend([scalar_type.clone(), dtype.clone()]);
            by_number[number(dtype)? as usize] = Some(&*Box::leak(Box::new(Dtype {
                object: dtype.clone().unbind(),
                scalar_type: scalar_type.unbind(),
                size,
                number: number(dtype)?,
                kind: match kind {
                    'b' => Kind::Bool,
                    'i' => Kind::Signed,
                    'u' => Kind::Unsigned,
                    'f' => Kind::Real,
                    _ => Kind::Complex,
                },
                is_unusual: UNUSUAL.contains(code),
                // SAFETY: NumPy 2 has this function in that slot. A built-in dtype's table is static.
                functions: is_tested.then(|| unsafe {
                    type Get = unsafe extern "C" fn(*mut PyObject) -> &'static Functions;
                    numpy.function::<Get>(slot::DTYPE_FUNCTIONS)(dtype.as_ptr())
                }),
                promotions,
                casts,
            })));
        }

        let named = |name: &Bound<'_, PyAny>| -> PyResult<&'static Dtype> {
            let number = number(&convert.call1((name.as_unbound(),))?)?;
            Ok(by_number[number as usize].expect("each name is that of one of the codes"))
        };
        let by_name = names
            .into_iter()
            .map(|name| Ok((name.as_ptr().addr(), (named(&name)?, name.unbind()))));
        Ok(Self {
            by_name: by_name.collect::<PyResult<_>>()?,
            bool: named(&builtins[0])?,
            int: named(&builtins[1])?,
            float: named(&builtins[2])?,
            complex: named(&builtins[3])?,
            by_number,
        })
    }

    /// # Safety
    /// `descr` is a live `numpy.dtype`.
    #[inline(always)]
    pub unsafe fn of_descr(&self, descr: *mut PyObject) -> Option<&'static Dtype> {
        // SAFETY: every dtype starts with these fields.
        let number = unsafe { (*descr.cast::<Descr>()).number };
        (*self.by_number.get(number as usize)?).filter(|dtype| dtype.object.as_ptr() == descr)
    }

    /// What `numpy.dtype(name)` gives.
    #[inline(always)]
    pub fn named(&self, name: Object<'_>) -> Option<&'static Dtype> {
        Some(self.by_name.get(&name.ptr().addr())?.0)
    }

    /// The dtype of one of NumPy's scalars, such as a `numpy.float32`.
    #[inline(always)]
    pub fn of_scalar(&self, scalar: Object<'_>) -> Option<&'static Dtype> {
        let class = scalar.class().cast();
        if class == self.float.scalar_type.as_ptr() {
            return Some(self.float);
        }
        Some(self.by_name.get(&class.addr())?.0).filter(|dtype| dtype.scalar_type.as_ptr() == class)
    }

    #[inline]
    pub fn promote(&self, one: &Dtype, other: &Dtype) -> Option<&'static Dtype> {
        self.numbered(one.promotions[other.number as usize])
    }

    #[inline]
    pub fn numbered(&self, number: u8) -> Option<&'static Dtype> {
        self.by_number[number as usize]
    }
}

/// NumPy's loop for this conversion, if all of NumPy's ways to make it agree, and none warns unless
/// it also sets a floating-point flag.
fn plain_cast(
    numpy: &NumPy,
    from: &Bound<'_, PyAny>,
    to: &Bound<'_, PyAny>,
) -> PyResult<Option<Cast>> {
    /// NumPy's `PyArrayMethodObject`.
    #[repr(C)]
    struct Method {
        object: PyObject,
        _name: usize,
        _counts_and_flags: [c_int; 4],
        _functions: [usize; 6],
        contiguous_loop: Option<Cast>,
    }
    let describe = |dtype: &Bound<'_, PyAny>| -> PyResult<(u8, isize)> {
        // SAFETY: every dtype starts with these fields.
        let [kind, code, ..] = unsafe { (*dtype.as_ptr().cast::<Descr>()).characters };
        let kind = if UNUSUAL.contains(code as char) {
            b'?'
        } else {
            kind
        };
        Ok((
            kind,
            dtype.getattr(intern!(dtype.py(), "itemsize"))?.extract()?,
        ))
    };
    let is_plain = match (describe(from)?, describe(to)?) {
        ((b'?', _), _) | (_, (b'?', _)) => false,
        // Such as `long` and `long long`, where NumPy takes a view.
        (from, to) if from.0 == to.0 => from != to,
        ((b'c', _), _) | ((b'f', _), (b'u', _)) => false,
        ((b'f', _), (b'i', size)) => size >= 4,
        _ => true,
    };
    if !is_plain {
        return Ok(None);
    }
    let core = numpy.core.bind(from.py());
    let bound = core.call_method1(
        intern!(from.py(), "_get_castingimpl"),
        (from.get_type(), to.get_type()),
    )?;
    // SAFETY: in the tested releases, the second field of the result is the method, which NumPy keeps.
    Ok(unsafe { (**Object::of(&bound).body::<*const Method>().add(1)).contiguous_loop })
}
