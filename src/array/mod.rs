//! Reference-counted n-dimensional buffers, views of them, and the handlers that supply their data.
//!
//! ```
//! use ndalloc::array::{Buffer, Slice};
//!
//! let matrix = Buffer::from_slice(&[2, 3], &[1, 2, 3, 4, 5, 6])?;
//! let turned = matrix.transpose()?.slice(&[Slice::ALL.step(-1)])?;
//! assert_eq!(turned.iter::<i32>()?.collect::<Vec<_>>(), [3, 6, 2, 5, 1, 4]);
//! # Ok::<(), ndalloc::array::Error>(())
//! ```

// From the bottom up. `shape`, `rearrange`, `slice` and `walk` are safe arithmetic; `header` knows
// how a block is laid out and freed; `create`, `foreign` and `view` make buffers; `read`, `write`,
// `view_mut`, `copy` and `zip` reach their elements. The rest convert to other libraries' types.
#[cfg(feature = "arrow")]
mod arrow;
mod buffer;
mod copy;
mod count;
mod create;
mod device;
pub mod dlpack;
mod dtype;
mod error;
mod foreign;
mod handler;
mod header;
#[cfg(feature = "internal")]
mod internal;
#[cfg(feature = "ndarray")]
mod ndarray;
mod raw_handler;
mod read;
mod rearrange;
mod shape;
mod slice;
mod vec;
mod view;
mod view_mut;
mod walk;
mod write;
mod zip;

pub use buffer::Buffer;
pub(crate) use count::Count;
pub use create::Options;
pub use device::{Device, Direction, Driver};
pub use dtype::{DType, Element, Half, LongDouble};
pub use error::Error;
pub use handler::Handler;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub use internal::ScalarHeader;
pub use raw_handler::RawHandler;
pub use read::BufferRef;
pub use shape::{INFER, MAX_DIMS, NEW_AXIS, Order};
pub use slice::Slice;
pub use view_mut::BufferMut;
