//! NumPy's answers about which loop a ufunc runs for which operands, asked once and remembered.

use std::ffi::{c_char, c_int, c_void};
use std::hash::BuildHasher;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::OnceLock;
use std::{ptr, slice};

use pyo3::exceptions::{PyRuntimeError, PyTypeError, PyValueError};
use pyo3::ffi::{self, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyCapsule, PyComplex, PyDict, PyFloat, PyInt, PyString, PyTuple};
use rustc_hash::FxBuildHasher;

use super::dtypes::{Dtype, Kind};
use super::known::known;
use super::object::{Object, Owned, Raised};
use super::operand::Class;
use super::patch::interrupt;

/// NumPy lets other threads run during a loop over more items than this.
pub(super) const MOST_WITH_GIL: isize = 500;

/// IEEE 754's basic operations set a flag only with a NaN, or a result at an end of the range. For
/// each, this has the least exponent of a `float64` that is not at the low end. The first three
/// cannot underflow.
const BASIC: [(&str, u64); 6] = [
    ("add", 0),
    ("subtract", 0),
    ("sqrt", 0),
    ("multiply", 2),
    ("square", 2),
    ("divide", 2),
];
/// Looking at this many results takes less time than reading the floating-point flags.
const MOST_LOOKED_AT: isize = 16;

/// NumPy's `PyUFuncObject`.
#[repr(C)]
pub(super) struct Ufunc {
    object: PyObject,
    pub inputs: c_int,
    pub outputs: c_int,
    operands: c_int,
    _identity: c_int,
    functions: *const usize,
    _data: usize,
    function_count: c_int,
    _flags: c_int,
    name: *const c_char,
    /// The type numbers of each function's operands.
    types: *const u8,
    _unused: [usize; 4],
    pub has_core: c_int,
    pub core_name_count: c_int,
    pub core_ranks: *const c_int,
    pub core_names: *const c_int,
    _core_offsets: [usize; 4],
    pub vectorcall: usize,
    _iterator: [usize; 3],
    pub core_lengths: *const isize,
    pub core_flags: *const u32,
    _dispatch: [usize; 3],
    /// From NumPy 2.1 on.
    pub process_core_lengths: usize,
}

/// The start of what `ufunc._get_strided_loop` fills in.
#[repr(C)]
#[derive(Clone, Copy)]
struct CallInfo {
    function: unsafe extern "C" fn(
        *mut c_void,
        *const *mut u8,
        *const isize,
        *const isize,
        *mut c_void,
    ) -> c_int,
    context: *mut c_void,
    auxiliary: *mut c_void,
    needs_python: bool,
    sets_no_flags: bool,
}

/// How a loop is to be used, which also decides NumPy's choice of it.
#[derive(Clone, Copy)]
pub(super) enum Usage<'a> {
    Call,
    /// With the argument `signature`, such as "dd->d".
    Signature(Object<'a>),
    /// With the argument `dtype`.
    Reduce(Option<&'static Dtype>),
}

pub(super) struct Loop {
    call: CallInfo,
    name: *const c_char,
    /// Where the ufunc keeps the loop, and what was there. Libraries such as mkl_umath replace it.
    origin: (*const usize, usize),
    /// Another library's loop may do more than compute, such as warn.
    is_numpys: bool,
    /// For one of [`BASIC`], the exponents of the results that show that it set no flag.
    flagless: Option<Range<u64>>,
    pub inputs: [&'static Dtype; 3],
    pub output: &'static Dtype,
    /// For a reduction, the item that it starts from. With none, it starts from the first.
    pub identity: Option<Box<[u8]>>,
}

// SAFETY: the pointers are to NumPy's data, which we keep alive, and which loops only read.
unsafe impl Sync for Loop {}
// SAFETY: as for `Sync`.
unsafe impl Send for Loop {}

impl Loop {
    #[inline(always)]
    pub fn find<const N: usize>(
        ufunc: Object<'_>,
        operands: [Class; N],
        usage: Usage<'_>,
    ) -> Option<&'static Self> {
        static LOOPS: Answers<Loop> = Answers::new();
        let mut key = match usage {
            Usage::Call => 0,
            Usage::Reduce(dtype) => 1 << 44 | dtype.map_or(0, |dtype| 1 + u64::from(dtype.number)),
            // Five characters and two operands fit the key.
            Usage::Signature(text) => {
                let text = text.text().filter(|text| (4..=5).contains(&text.len()))?;
                text.iter().fold(1, |key, &byte| key << 8 | u64::from(byte))
            }
        };
        for operand in operands {
            key = key << 6 | u64::from(operand.0);
        }
        let found = LOOPS.get(ufunc, key, move || {
            Self::ask(&ufunc.bound(), &operands, usage)
        })?;
        // SAFETY: the table of answers keeps the ufunc alive, and the ufunc its functions.
        (unsafe { *found.origin.0 } == found.origin.1).then_some(found)
    }

    #[cold]
    fn ask(
        ufunc: &Bound<'_, PyAny>,
        operands: &[Class],
        usage: Usage<'_>,
    ) -> PyResult<Option<Self>> {
        let (py, known) = (ufunc.py(), known());
        let options = PyDict::new(py);
        let mut dtypes: Vec<_> = operands
            .iter()
            .map(|&operand| stand_in(py, operand))
            .collect();
        match usage {
            Usage::Call => {}
            Usage::Signature(text) => options.set_item("signature", text.bound())?,
            Usage::Reduce(dtype) => {
                dtypes.insert(0, py.None().into_bound(py));
                options.set_item("reduction", true)?;
                options.set_item("casting", "unsafe")?;
                options.set_item(
                    "signature",
                    (dtype.map(|dtype| &dtype.object), py.None(), py.None()),
                )?;
            }
        }
        dtypes.push(py.None().into_bound(py));
        let answer = ufunc.call_method(
            "_resolve_dtypes_and_context",
            (PyTuple::new(py, dtypes)?,),
            Some(&options),
        )?;
        let (dtypes, capsule): (Vec<Bound<'_, PyAny>>, Bound<'_, PyCapsule>) = answer.extract()?;
        ufunc.call_method1("_get_strided_loop", (&capsule,))?;
        let call = capsule.pointer_checked(Some(c"numpy_1.24_ufunc_call_info"))?;
        let dtypes: Option<Vec<_>> = dtypes
            .iter()
            .map(|dtype| known.dtypes.named(Object::of(dtype)))
            .collect();
        let Some(dtypes @ [.., output]) = dtypes.as_deref() else {
            return Ok(None);
        };

        // SAFETY: a capsule of that name holds a `CallInfo`, and the ufunc has a row of types for
        // each of its functions.
        let (call, name, origin) = unsafe {
            let fields = &*ufunc.as_ptr().cast::<Ufunc>();
            if fields.types.is_null() {
                return Ok(None);
            }
            let types = slice::from_raw_parts(
                fields.types,
                (fields.function_count * fields.operands) as usize,
            );
            let numbers: Vec<_> = dtypes.iter().map(|dtype| dtype.number).collect();
            let Some(row) = types.chunks(numbers.len()).position(|row| row == numbers) else {
                return Ok(None);
            };
            (
                call.cast::<CallInfo>().read(),
                fields.name,
                (fields.functions.add(row), *fields.functions.add(row)),
            )
        };
        let mut identity = None;
        if let Usage::Reduce(_) = usage {
            let options = PyDict::new(py);
            options.set_item("axis", (1, 2))?;
            options.set_item("dtype", &output.object)?;
            // Our own short cut declines arrays that have no items, so it does not come back here.
            let reduce = |shape: (u8, u8, u8)| {
                let zeros = known
                    .numpy
                    .core
                    .bind(py)
                    .call_method1("zeros", (shape, &output.object))?;
                ufunc.call_method("reduce", (zeros,), Some(&options))
            };
            // This fails if the order of the items matters, as for `subtract`.
            reduce((0, 1, 1))?;
            match reduce((1, 0, 0)) {
                Ok(start) => {
                    let bytes = start.call_method0("tobytes")?.cast_into::<PyBytes>()?;
                    identity = Some(bytes.as_bytes().into());
                }
                Err(error) if is_refusal(py, &error) => {}
                Err(error) => return Err(error),
            }
        }
        let text = ufunc.getattr("__name__")?.cast_into::<PyString>()?;
        let namesake = known.numpy.core.bind(py).getattr_opt(&text)?;
        let is_numpys = namesake.is_some_and(|namesake| namesake.is(ufunc));
        let is_float = dtypes.iter().all(|&dtype| dtype == known.dtypes.float);
        let basic = BASIC
            .iter()
            .find(|basic| is_numpys && is_float && text == basic.0);
        let flagless = basic.map(|basic| basic.1..0x7fe);
        std::mem::forget(capsule);
        let inputs = std::array::from_fn(|index| *dtypes.get(index).unwrap_or(output));
        Ok((!call.needs_python).then_some(Self {
            call,
            name,
            origin,
            is_numpys,
            flagless,
            inputs,
            output,
            identity,
        }))
    }

    /// One call of the loop. It never fails here, because it needs no Python.
    ///
    /// # Safety
    /// The three are as NumPy documents for a loop, and describe items of this loop's dtypes.
    #[inline(always)]
    pub unsafe fn run(&self, data: *const *mut u8, lengths: &[isize], steps: &[isize]) {
        let CallInfo {
            function,
            context,
            auxiliary,
            ..
        } = self.call;
        // SAFETY: the arguments are valid, as this function requires.
        unsafe { function(context, data, lengths.as_ptr(), steps.as_ptr(), auxiliary) };
    }

    /// Does `work`, which runs the loop over `count` items, and returns the floating-point flags
    /// that it set. A few loops set an exception, such as that of `power` for integers.
    ///
    /// Other threads may run meanwhile. So the caller must own a reference to each operand, as NumPy
    /// does: that is what makes `resize` refuse to move its data.
    #[inline(always)]
    pub fn watch(
        &self,
        count: isize,
        keeps_inputs: bool,
        mut work: impl FnMut(),
    ) -> Result<c_int, Raised> {
        // SAFETY: the thread is attached, and `work` touches no Python object.
        unsafe {
            let state = if count > MOST_WITH_GIL {
                ffi::PyEval_SaveThread()
            } else {
                ptr::null_mut()
            };
            let flags = match self.call.sets_no_flags {
                true => {
                    work();
                    0
                }
                false => known().flags_of(keeps_inputs && self.is_numpys && state.is_null(), work),
            };
            if !state.is_null() {
                ffi::PyEval_RestoreThread(state);
            }
            if ffi::PyErr_Occurred().is_null() {
                Ok(flags)
            } else {
                Err(Raised)
            }
        }
    }

    #[inline(always)]
    pub fn is_basic(&self) -> bool {
        self.flagless.is_some()
    }

    /// Whether these results alone show that the loop set no flag and met no NaN.
    ///
    /// # Safety
    /// `results` is a run of `count` items that the loop wrote.
    #[inline(always)]
    pub unsafe fn shows_no_flag(&self, results: *const u8, count: isize) -> bool {
        self.flagless.as_ref().is_some_and(|exponents| {
            // SAFETY: a basic loop's results are floats.
            let results = unsafe { slice::from_raw_parts(results.cast::<u64>(), count as usize) };
            results
                .iter()
                .all(|bits| exponents.contains(&(bits >> 52 & 0x7ff)))
        })
    }

    /// As [`Self::watch`] and [`Self::run`], for `N` inputs and then an output, which `is_new` or not.
    ///
    /// # Safety
    /// Each operand has `count` items of its dtype at its step.
    #[inline(always)]
    pub unsafe fn map<const N: usize>(
        &self,
        data: &mut [*mut u8; 4],
        steps: &[isize; 4],
        count: isize,
        is_new: bool,
    ) -> Result<c_int, Raised> {
        // SAFETY: the operands are as this function requires, and `spare` has room for the output.
        unsafe {
            if self.is_basic() && count <= MOST_LOOKED_AT && steps[N] == 8 {
                let mut spare = MaybeUninit::<[u64; MOST_LOOKED_AT as usize + 1]>::uninit();
                let target = data[N];
                let results = if is_new {
                    target
                } else {
                    spare.as_mut_ptr().cast()
                };
                data[N] = results;
                self.run(data.as_ptr(), &[count], steps);
                data[N] = target;
                if self.shows_no_flag(results, count) || is_new && known().take_flags() == 0 {
                    if !is_new {
                        ptr::copy_nonoverlapping(results, target, count as usize * 8);
                    }
                    return Ok(0);
                }
            }
            self.watch(count, is_new, || self.run(data.as_ptr(), &[count], steps))
        }
    }

    /// Returns `result`, once NumPy has warned of `flags`, unless it raises for them.
    #[inline(always)]
    pub fn report(&self, flags: c_int, result: Owned) -> Result<Owned, Raised> {
        // SAFETY: loops are used only with NumPy 2, and a ufunc's name is a C string.
        match flags == 0 || unsafe { known().report_flags(self.name, flags) } {
            true => Ok(result),
            false => Err(Raised),
        }
    }
}

/// What `numpy.result_type` gives for these two.
#[inline]
pub(super) fn result_type(one: Class, other: Class) -> Option<&'static Dtype> {
    static TYPES: Answers<&'static Dtype> = Answers::new();
    let key = u64::from(one.0) << 6 | u64::from(other.0);
    let (py, known) = (Object::none().py(), known());
    let ask = || {
        // It takes a number itself, where a ufunc's resolution takes its type.
        let value = |operand: Class| match stand_in(py, operand) {
            class if operand.dtype().1 => class.call0(),
            dtype => Ok(dtype),
        };
        let dtype = known
            .numpy
            .core
            .bind(py)
            .call_method1("result_type", (value(one)?, value(other)?))?;
        Ok(known.dtypes.named(Object::of(&dtype)))
    };
    TYPES.get(Object::none(), key, ask).copied()
}

/// How an operand is described to NumPy.
fn stand_in(py: Python<'_>, operand: Class) -> Bound<'_, PyAny> {
    let (dtype, is_weak) = operand.dtype();
    match dtype.kind {
        _ if !is_weak => dtype.object.bind(py).clone(),
        Kind::Real => py.get_type::<PyFloat>().into_any(),
        Kind::Complex => py.get_type::<PyComplex>().into_any(),
        _ => py.get_type::<PyInt>().into_any(),
    }
}

/// A hash table that only grows, so that reading it takes no lock.
struct Answers<T: 'static>([Chain<T>; 512]);

type Chain<T> = OnceLock<&'static Answer<T>>;

struct Answer<T: 'static> {
    question: (usize, u64),
    /// None if such calls are left to NumPy.
    value: Option<T>,
    next: Chain<T>,
}

impl<T> Answers<T> {
    const fn new() -> Self {
        Self([const { OnceLock::new() }; 512])
    }

    /// The call that has to ask gets None: asking can run any code, which could change the operands.
    #[inline(always)]
    fn get(
        &'static self,
        subject: Object<'_>,
        key: u64,
        ask: impl FnOnce() -> PyResult<Option<T>>,
    ) -> Option<&'static T> {
        let question = (subject.ptr().addr(), key);
        let mut chain = &self.0[FxBuildHasher.hash_one(question) as usize % self.0.len()];
        while let Some(answer) = chain.get() {
            if answer.question == question {
                return answer.value.as_ref();
            }
            chain = &answer.next;
        }
        Self::add(chain, subject, key, ask);
        None
    }

    /// If another thread fills `chain` first, the next call asks again.
    #[cold]
    #[inline(never)]
    fn add(
        chain: &Chain<T>,
        subject: Object<'_>,
        key: u64,
        ask: impl FnOnce() -> PyResult<Option<T>>,
    ) {
        let py = subject.py();
        let value = match ask() {
            Ok(value) => value,
            Err(error) if is_refusal(py, &error) => {
                // Dropping it would wait for PyO3 to learn that the thread is attached.
                error.restore(py);
                Raised.clear();
                None
            }
            // NumPy runs Python code to word a refusal, so a signal's handler can raise there.
            Err(error) => return interrupt(py, error),
        };
        let question = (subject.own().into_ptr().addr(), key);
        _ = chain.set(Box::leak(Box::new(Answer {
            question,
            value,
            next: OnceLock::new(),
        })));
    }
}

fn is_refusal(py: Python<'_>, error: &PyErr) -> bool {
    error.is_instance_of::<PyTypeError>(py)
        || error.is_instance_of::<PyValueError>(py)
        || error.is_instance_of::<PyRuntimeError>(py)
}
