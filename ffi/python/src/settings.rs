//! The setters, which take values in the forms that Python programmers write.

use std::time::Duration;

use ndalloc::entry;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDelta, PyString};

use crate::reach;

/// Keep live plus cached memory under `limit`; past it, allocation raises `MemoryError`.
///
/// It is a number of bytes, text such as "2GiB" or "80%", or None for no limit. While there is
/// one, PyTorch and Arrow keep their own allocators, unless `install()` has named them.
#[pyfunction]
pub(crate) fn set_limit(limit: &Bound<'_, PyAny>) -> PyResult<()> {
    let bytes = size(limit)?;
    limit.py().detach(|| reach::set_limit(bytes));
    Ok(())
}

/// Keep at most `limit` cached. This never makes an allocation fail.
///
/// It is a number of bytes, text such as "2GiB" or "10%", or None for no cap.
#[pyfunction]
pub(crate) fn set_cache_limit(limit: &Bound<'_, PyAny>) -> PyResult<()> {
    let bytes = size(limit)?;
    limit.py().detach(|| ndalloc::set_cache_limit(bytes));
    Ok(())
}

/// Give memory back once it has lain unused for `time`.
///
/// It is a number of seconds, a timedelta, text such as "500 ms", or None for never.
#[pyfunction]
pub(crate) fn set_idle_time(time: &Bound<'_, PyAny>) -> PyResult<()> {
    let idle = duration(time)?;
    time.py().detach(|| ndalloc::set_idle_time(idle));
    Ok(())
}

/// Allow or forbid the thread that gives memory back while the program rests.
#[pyfunction]
pub(crate) fn set_helper_thread(py: Python<'_>, allowed: bool) {
    py.detach(|| ndalloc::set_helper_thread(allowed));
}

/// Allow or refuse huge pages.
#[pyfunction]
pub(crate) fn set_huge_pages(allowed: bool) {
    ndalloc::set_huge_pages(allowed);
    reach::allow_huge_pages(allowed);
}

pub(crate) fn size(value: &Bound<'_, PyAny>) -> PyResult<Option<usize>> {
    const FORMS: &str = "a whole number of bytes, text such as '2GiB' or '80%', or None";
    if value.is_none() {
        return Ok(None);
    }
    if let Ok(text) = value.cast::<PyString>() {
        return entry::parse_size(text.to_str()?).map_err(|error| unreadable(value, error));
    }
    // `2e9` is meant as bytes, but `0.8` is not.
    let bytes = number(value, FORMS)?;
    if bytes.fract() == 0.0 || bytes == f64::INFINITY {
        Ok(Some(bytes as usize).filter(|&bytes| bytes != usize::MAX))
    } else {
        Err(PyValueError::new_err(expected(FORMS, value)))
    }
}

fn duration(value: &Bound<'_, PyAny>) -> PyResult<Option<Duration>> {
    const FORMS: &str = "seconds from 0 up, a timedelta, text such as '500 ms', or None";
    if value.is_none() {
        return Ok(None);
    }
    if let Ok(text) = value.cast::<PyString>() {
        return entry::parse_idle(text.to_str()?).map_err(|error| unreadable(value, error));
    }
    if value.is_instance_of::<PyDelta>() {
        let negative = |_| PyValueError::new_err(expected(FORMS, value));
        return value.extract().map(Some).map_err(negative);
    }
    // Too long for a `Duration` is as good as never.
    Ok(Duration::try_from_secs_f64(number(value, FORMS)?).ok())
}

/// Any real number that is not negative. `True` is a mistake, not one byte.
fn number(value: &Bound<'_, PyAny>, forms: &str) -> PyResult<f64> {
    match value.extract::<f64>() {
        Ok(_) if value.is_instance_of::<PyBool>() => {
            Err(PyTypeError::new_err(expected(forms, value)))
        }
        Ok(number) if number >= 0.0 => Ok(number),
        Err(error) if error.is_instance_of::<PyTypeError>(value.py()) => {
            Err(PyTypeError::new_err(expected(forms, value)))
        }
        _ => Err(PyValueError::new_err(expected(forms, value))),
    }
}

fn expected(forms: &str, value: &Bound<'_, PyAny>) -> String {
    format!("expected {forms}, not {value:?}")
}

fn unreadable(value: &Bound<'_, PyAny>, error: entry::SettingError) -> PyErr {
    PyValueError::new_err(format!("{value:?}: {error}"))
}
