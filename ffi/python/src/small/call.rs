//! The arguments of a call, in either of CPython's two conventions.

use std::ptr;
use std::slice;

use pyo3::ffi::{self, PyObject};

use super::object::Object;

/// In a vectorcall, the top bit of the count of arguments is a flag.
const COUNT: usize = usize::MAX >> 1;
/// No short cut takes more keywords than this.
const MOST_KEYWORDS: usize = 6;

/// An argument, or None if it was left out.
pub(crate) type Argument<'a> = Option<Object<'a>>;

#[derive(Clone, Copy)]
pub(crate) struct Call<'a> {
    pub positional: &'a [Object<'a>],
    pub names: &'a [Object<'a>],
    /// One for each name.
    pub values: &'a [Object<'a>],
}

impl<'a> Call<'a> {
    /// # Safety
    /// These are the arguments of a vectorcall that lasts for `'a`.
    #[inline(always)]
    pub unsafe fn of_vector(
        values: *const *mut PyObject,
        count: usize,
        names: *mut PyObject,
    ) -> Self {
        // SAFETY: `names` is null or a tuple, and a value for each name follows the positional ones.
        // `values` may be null only if there are none.
        unsafe {
            let names = (!names.is_null()).then(|| Object::from_ptr(names));
            let names = names.and_then(Object::tuple).unwrap_or_default();
            let values = if values.is_null() {
                ptr::dangling()
            } else {
                values.cast()
            };
            Self {
                positional: slice::from_raw_parts(values, count & COUNT),
                names,
                values: slice::from_raw_parts(values.add(count & COUNT), names.len()),
            }
        }
    }

    /// Gives `run` the call that has these arguments.
    ///
    /// # Safety
    /// `positional` is a tuple, and `keywords` is null or a dictionary that only this call uses.
    #[inline(always)]
    pub unsafe fn of_tuple<T>(
        positional: *mut PyObject,
        keywords: *mut PyObject,
        run: impl FnOnce(Call<'_>) -> Option<T>,
    ) -> Option<T> {
        let [mut names, mut values] = [[Object::none(); MOST_KEYWORDS]; 2];
        let (mut count, mut place) = (0, 0);
        let (mut name, mut value) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: both are what this function requires, and the dictionary keeps its items alive.
        unsafe {
            while !keywords.is_null()
                && ffi::PyDict_Next(keywords, &mut place, &mut name, &mut value) != 0
            {
                *names.get_mut(count)? = Object::from_ptr(name);
                values[count] = Object::from_ptr(value);
                count += 1;
            }
            run(Call {
                positional: Object::from_ptr(positional).tuple()?,
                names: &names[..count],
                values: &values[..count],
            })
        }
    }

    /// The arguments in the order of `parameters`, of which the first `positional` may be given by
    /// position. A parameter named "" has no keyword. None if there is any other argument.
    #[inline(always)]
    pub fn bind<const N: usize>(
        self,
        parameters: [&str; N],
        positional: usize,
    ) -> Option<[Argument<'a>; N]> {
        if self.positional.len() > positional {
            return None;
        }
        let mut arguments = std::array::from_fn(|index| self.positional.get(index).copied());
        for (name, &value) in self.names.iter().zip(self.values) {
            let name = name.text().filter(|name| !name.is_empty())?;
            let place = parameters
                .iter()
                .position(|known| known.as_bytes() == name)?;
            if arguments[place].replace(value).is_some() {
                return None;
            }
        }
        Some(arguments)
    }

    /// The arguments of a call that has exactly `N`, and no keywords.
    #[inline(always)]
    pub fn exactly<const N: usize>(self) -> Option<&'a [Object<'a>; N]> {
        self.positional
            .try_into()
            .ok()
            .filter(|_| self.names.is_empty())
    }
}

/// The argument, unless it was left out or is `None`.
#[inline(always)]
pub(crate) fn given(argument: Argument<'_>) -> Argument<'_> {
    argument?.given()
}

/// The value of an argument that is `True`, `False` or left out.
#[inline(always)]
pub(crate) fn flag(argument: Argument<'_>, default: bool) -> Option<bool> {
    argument.map_or(Some(default), Object::bool)
}

/// Declines unless `condition` holds.
#[inline(always)]
pub(crate) fn require(condition: bool) -> Option<()> {
    condition.then_some(())
}
