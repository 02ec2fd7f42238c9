//! A table from the objects that name a numeric dtype, such as `float` or `"i4"`, to that dtype.
//! Keys are compared by address alone.
//!
//! The table holds a reference to each key, so no other object can come to have its address. A
//! subclass, a byte-swapped dtype or one with metadata is another object, and so is not found.

use ndalloc::array::DType;
use pyo3::ffi::PyObject;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyComplex, PyFloat, PyInt, PyString};

use crate::numpy::NumPy;

/// The codes of bool and of the integer, real and complex types.
const CODES: &str = "?bBhHiIlLqQefdgFDG";
/// A power of two, and over twice the number of keys, so that a search is short and ends.
const SLOTS: usize = 256;

/// One of NumPy's built-in dtype objects.
pub(super) struct Dtype {
    pub object: Py<PyAny>,
    pub item_size: usize,
    /// Whether the key that found it is NumPy's scalar type, such as `numpy.float32`.
    pub key_is_scalar_type: bool,
}

/// A key, and the dtype that it names.
type Entry = (Py<PyAny>, Dtype);

pub(super) struct Dtypes {
    slots: Box<[Option<Entry>; SLOTS]>,
    /// In the order of [`DType::ALL`].
    of_buffers: Vec<Dtype>,
    pub bool: Dtype,
    pub int: Dtype,
    pub float: Dtype,
    pub complex: Dtype,
    /// `S1` and `U1`, which NumPy uses for a string dtype that has no length.
    pub one_byte: Dtype,
    pub one_character: Dtype,
}

impl Dtypes {
    pub fn new(py: Python<'_>, numpy: &NumPy) -> PyResult<Self> {
        let convert = numpy.module.bind(py).getattr("dtype")?;
        let named_by = |key: &Bound<'_, PyAny>| -> PyResult<Dtype> {
            let dtype = convert.call1((key.as_unbound(),))?;
            Ok(Dtype {
                item_size: dtype.getattr("itemsize")?.extract()?,
                key_is_scalar_type: dtype.getattr("type")?.is(key),
                object: dtype.unbind(),
            })
        };
        let builtins @ [bool, int, float, complex] = &[
            py.get_type::<PyBool>().into_any(),
            py.get_type::<PyInt>().into_any(),
            py.get_type::<PyFloat>().into_any(),
            py.get_type::<PyComplex>().into_any(),
        ];
        let mut dtypes = Self {
            slots: Box::new([const { None }; SLOTS]),
            of_buffers: DType::ALL
                .iter()
                .map(|dtype| named_by(&PyString::new(py, &dtype.to_string())))
                .collect::<PyResult<_>>()?,
            bool: named_by(bool)?,
            int: named_by(int)?,
            float: named_by(float)?,
            complex: named_by(complex)?,
            one_byte: named_by(&PyString::new(py, "S1"))?,
            one_character: named_by(&PyString::new(py, "U1"))?,
        };

        let mut keys = builtins.to_vec();
        keys.push(py.None().into_bound(py));
        let interned = |text: &str| PyString::intern(py, text).into_any();
        keys.extend(["bool", "int", "float", "complex"].map(interned));
        for code in CODES.chars() {
            let dtype = convert.call1((code,))?;
            // `dtype.name` would import a module, which fails while the interpreter shuts down.
            let name = dtype.getattr("type")?.getattr("__name__")?.to_string();
            let short = format!("{}{}", dtype.getattr("kind")?, dtype.getattr("itemsize")?);
            keys.extend([name, short, code.into()].map(|text| interned(&text)));
            keys.extend([dtype.getattr("type")?, dtype]);
        }
        for key in keys {
            let dtype = named_by(&key)?;
            let slot = dtypes.slot(key.as_ptr());
            dtypes.slots[slot] = Some((key.unbind(), dtype));
        }
        Ok(dtypes)
    }

    /// What `numpy.dtype(key)` gives, if the table has it.
    #[inline]
    pub fn find(&self, key: *mut PyObject) -> Option<&Dtype> {
        self.slots[self.slot(key)].as_ref().map(|(_, dtype)| dtype)
    }

    #[inline]
    pub fn of_buffer(&self, dtype: DType) -> &Dtype {
        &self.of_buffers[dtype as usize]
    }

    /// Where `key` is, or would go.
    #[inline]
    fn slot(&self, key: *mut PyObject) -> usize {
        const GOLDEN_RATIO: usize = 0x9e37_79b9_7f4a_7c15;
        let mut slot = key.addr().wrapping_mul(GOLDEN_RATIO) >> (usize::BITS - SLOTS.ilog2());
        while self.slots[slot]
            .as_ref()
            .is_some_and(|(held, _)| held.as_ptr() != key)
        {
            slot = (slot + 1) % SLOTS;
        }
        slot
    }
}
