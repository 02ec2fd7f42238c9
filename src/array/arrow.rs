//! Conversions to and from the values of arrow-rs's primitive arrays.

use super::{Buffer, Element, Error};
use arrow_buffer::{ArrowNativeType, ScalarBuffer};
use std::ptr::NonNull;
use std::sync::Arc;

impl Buffer {
    /// Shares the elements with Arrow, if they are aligned and contiguous in C order.
    pub fn to_arrow<T: Element + ArrowNativeType>(&self) -> Result<ScalarBuffer<T>, Error> {
        let values = self.as_slice::<T>()?;
        let (data, bytes) = (NonNull::from(values).cast(), size_of_val(values));
        // SAFETY: the clone keeps the elements alive, and shared, so that no buffer can write them.
        Ok(unsafe {
            arrow_buffer::Buffer::from_custom_allocation(data, bytes, Arc::new(self.clone()))
        }
        .into())
    }

    /// A read-only buffer with one axis, which shares Arrow's values.
    pub fn from_arrow<T: Element + ArrowNativeType>(
        values: &ScalarBuffer<T>,
    ) -> Result<Self, Error> {
        let (data, len, held) = (
            values.as_ptr().cast_mut().cast(),
            values.len(),
            values.clone(),
        );
        // SAFETY: `held` keeps the values alive, and Arrow never changes a buffer that is shared.
        unsafe { Self::from_raw_parts(data, T::DTYPE, &[len], None, true, move || drop(held)) }
    }
}
