//! Buffers, views and handlers, through the public API. `tests/array_numpy` compares with NumPy.

/// Checks that a result is this variant of `Error`, with these fields.
macro_rules! assert_error {
    ($result:expr, $variant:ident { $($field:ident: $value:expr),* $(,)? }) => {
        match $result.err() {
            Some(ndalloc::array::Error::$variant { $($field,)* .. }) => { $(assert_eq!($field, $value);)* }
            other => panic!("expected {}, not {other:?}", stringify!($variant)),
        }
    };
}

#[cfg(feature = "arrow")]
mod arrow;
mod create;
#[cfg(all(unix, target_pointer_width = "64"))]
mod devices;
mod dlpack;
mod foreign;
mod handlers;
#[cfg(feature = "internal")]
mod internal;
#[cfg(feature = "ndarray")]
mod ndarray;
mod types;
mod view_mut;
mod views;
mod walks;
mod write;

use ndalloc::array::{Buffer, DType, Error};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

/// 0, 1, 2, ... as `i32`.
fn counting(shape: &[usize]) -> Buffer {
    let values: Vec<i32> = (0..).take(shape.iter().product()).collect();
    Buffer::from_slice(shape, &values).unwrap()
}

fn values(buffer: &Buffer) -> Vec<i32> {
    buffer.iter().unwrap().collect()
}

/// The `i32`s 0 to 63, seen from `offset` bytes in through any strides that stay among them.
fn strided(offset: usize, shape: &[usize], strides: &[isize]) -> Buffer {
    let base = counting(&[64]);
    let data = base.data().wrapping_add(offset);
    // SAFETY: the deleter holds the only other reference to the elements.
    unsafe {
        Buffer::from_raw_parts(data, DType::Int32, shape, Some(strides), false, move || {
            drop(base)
        })
    }
    .unwrap()
}

fn message<T>(result: Result<T, Error>) -> String {
    result.err().expect("an error").to_string()
}

/// Counts the calls of the closures that it makes.
#[derive(Default)]
struct Calls(Arc<AtomicUsize>);

impl Calls {
    fn callback(&self) -> impl FnOnce() + Send + 'static {
        let calls = Arc::clone(&self.0);
        move || _ = calls.fetch_add(1, SeqCst)
    }

    fn count(&self) -> usize {
        self.0.load(SeqCst)
    }
}
