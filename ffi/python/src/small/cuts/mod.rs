//! The short cuts, and where each goes.

mod combine;
pub(crate) mod create;
mod dispatch;
mod index;
mod pick;
mod product;
mod reduce;
mod scalar;
mod shape;
mod ufunc;

use pyo3::ffi;
use pyo3::prelude::*;

use super::known::known;
use super::known::reduction::{ALL, ANY, MAX, MIN, PROD, SUM};
use super::lists;
use super::loops::Ufunc;
use super::object::{Object, TypeField};
use super::patch::{Patch, method};

pub(super) fn patches(py: Python<'_>) -> PyResult<Vec<Patch>> {
    let known = known();
    let (numpy, core) = (known.numpy.module.bind(py), known.numpy.core.bind(py));
    let mut patches = dispatch::patches(py)?;
    patches.extend(of_ufuncs(core)?);
    patches.extend(of_ufuncs(&py.import("numpy.linalg._umath_linalg")?)?);
    patches.push(method!(reduce::of_ufunc).patch(&core.getattr("add")?.getattr("reduce")?)?);

    for (name, method) in [
        ("empty", method!(create::empty::<false>)),
        ("zeros", method!(create::empty::<true>)),
        ("empty_like", method!(create::empty_like)),
        ("array", method!(create::array)),
        ("asarray", method!(create::asarray)),
        ("asanyarray", method!(create::asarray)),
        ("ascontiguousarray", method!(create::ascontiguousarray)),
        ("arange", method!(create::arange)),
        ("copyto", method!(index::copyto)),
        ("concatenate", method!(combine::concatenate)),
        ("where", method!(combine::choose)),
        ("dot", method!(product::dot_function)),
    ] {
        patches.push(method.patch(&core.getattr(name)?)?);
    }

    let array = numpy.call_method1("empty", (0,))?;
    for (name, method) in [
        ("copy", method!(create::copy)),
        ("astype", method!(create::astype)),
        ("fill", method!(index::fill)),
        ("transpose", method!(shape::transpose)),
        ("reshape", method!(shape::reshape)),
        ("ravel", method!(shape::ravel)),
        ("flatten", method!(shape::flatten)),
        ("dot", method!(product::dot_method)),
        ("sum", method!(reduce::of_array::<SUM>)),
        ("prod", method!(reduce::of_array::<PROD>)),
        ("max", method!(reduce::of_array::<MAX>)),
        ("min", method!(reduce::of_array::<MIN>)),
        ("any", method!(reduce::of_array::<ANY>)),
        ("all", method!(reduce::of_array::<ALL>)),
        ("argmax", method!(reduce::search::<true>)),
        ("argmin", method!(reduce::search::<false>)),
    ] {
        patches.push(method.patch(&array.getattr(name)?)?);
    }

    let transposed = array.get_type().getattr("T")?;
    // SAFETY: these types, their tables and the definition of `T` are static, and each function has
    // the type of the field that it goes in. A descriptor's fourth field is its definition.
    unsafe {
        let (array, float) = (
            known.array_type,
            known.dtypes.float.scalar_type.as_ptr().cast(),
        );
        let mapping = *TypeField::AsMapping.of(array).cast::<*mut usize>();
        let sequence = *TypeField::AsSequence.of(array).cast::<*mut usize>();
        let number = *TypeField::AsNumber.of(float).cast::<*mut usize>();
        let transposed = *Object::of(&transposed)
            .body::<*mut ffi::PyGetSetDef>()
            .add(3);
        patches.extend([
            Patch::new(number, &scalar::OPERATORS[0], scalar::operator::<0> as _),
            Patch::new(
                number.add(1),
                &scalar::OPERATORS[1],
                scalar::operator::<1> as _,
            ),
            Patch::new(
                number.add(2),
                &scalar::OPERATORS[2],
                scalar::operator::<2> as _,
            ),
            Patch::new(
                number.add(30),
                &scalar::OPERATORS[3],
                scalar::operator::<3> as _,
            ),
            Patch::new(mapping.add(1), &index::SUBSCRIPT, index::subscript as _),
            Patch::new(
                mapping.add(2),
                &index::ASSIGN_SUBSCRIPT,
                index::assign_subscript as _,
            ),
            Patch::new(sequence.add(3), &index::ITEM, index::item as _),
            Patch::new(
                (&raw mut (*transposed).get).cast(),
                &shape::GET_T,
                shape::get_t as _,
            ),
            Patch::of_type(
                array,
                TypeField::Dealloc,
                &lists::ARRAY_DEALLOC,
                lists::dealloc_array as _,
            ),
            Patch::of_type(
                float,
                TypeField::Dealloc,
                &lists::FLOAT_DEALLOC,
                lists::dealloc_float as _,
            ),
            Patch::of_type(
                float,
                TypeField::Alloc,
                &lists::FLOAT_ALLOC,
                lists::alloc_float as _,
            ),
            #[cfg(not(Py_GIL_DISABLED))]
            Patch::of_type(
                &raw mut ffi::PySeqIter_Type,
                TypeField::IterNext,
                &index::NEXT,
                index::next as _,
            ),
        ]);
    }
    Ok(patches)
}

/// A patch for each ufunc in `module` that has one output. The patch keeps the ufunc alive.
pub(super) fn of_ufuncs(module: &Bound<'_, PyModule>) -> PyResult<Vec<Patch>> {
    let (py, numpy) = (module.py(), known().numpy);
    let class = known().matmul.bind(py).get_type_ptr();
    let ufuncs = module
        .dict()
        .values()
        .into_iter()
        .filter(|value| value.get_type_ptr() == class);
    // SAFETY: each is a ufunc that we never drop, and the function suits its number of operands.
    let patches = ufuncs.filter_map(|object| unsafe {
        let fields = object.into_ptr().cast::<Ufunc>();
        let has_core = (*fields).has_core != 0;
        let decides_lengths =
            has_core && numpy.release >= (2, 1) && (*fields).process_core_lengths != 0;
        let ours = match ((*fields).inputs, (*fields).outputs, has_core) {
            _ if decides_lengths => return None,
            (1, 1, false) => ufunc::vectorcall::<1, false> as _,
            (2, 1, false) => ufunc::vectorcall::<2, false> as _,
            (3, 1, false) => ufunc::vectorcall::<3, false> as _,
            (1, 1, true) => ufunc::vectorcall::<1, true> as _,
            (2, 1, true) => ufunc::vectorcall::<2, true> as _,
            _ => return None,
        };
        Some(Patch::new(
            &raw mut (*fields).vectorcall,
            &ufunc::VECTORCALL,
            ours,
        ))
    });
    Ok(patches.collect())
}
