//! Sizes and times, as Python programmers write and read them.

use std::time::Duration;

use ndalloc::entry;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDelta, PyString};

pub(crate) fn readable(bytes: usize) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    match bytes.max(1).ilog(1024) {
        0 => format!("{bytes} B"),
        power => {
            let amount = bytes as f64 / 1024_f64.powf(power.into());
            format!("{amount:.1} {}", UNITS[power as usize])
        }
    }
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

pub(crate) fn duration(value: &Bound<'_, PyAny>) -> PyResult<Option<Duration>> {
    const FORMS: &str = "seconds from 0 up, a timedelta, text such as '500 ms', or None";
    if value.is_none() {
        return Ok(None);
    }
    if let Ok(text) = value.cast::<PyString>() {
        // A bare number is seconds here, whether or not it is in quotes.
        let text = text.to_str()?.trim();
        let is_bare = text.ends_with(|last: char| last.is_ascii_digit() || last == '.');
        let text = format!("{text}{}", if is_bare { "s" } else { "" });
        return entry::parse_idle(&text).map_err(|error| unreadable(value, error));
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
