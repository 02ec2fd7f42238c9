//! DLPack export. An export is one block, which holds the managed tensor, its shape and its
//! strides. It keeps a reference to the buffer.

use super::{
    DLDevice, DLManagedTensor, DLManagedTensorVersioned, DLTensor, FLAG_READ_ONLY, Managed,
    VERSION, data_type,
};
use crate::array::header::Header;
use crate::array::{Buffer, Error};
use crate::entry::{self, Native};
use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

impl Buffer {
    /// Exports the buffer with no copy. The tensor shares the data until its deleter is called,
    /// which can be on any thread. It is marked read-only if the buffer is, or overlaps itself.
    ///
    /// A consumer that writes has the same duties as code that writes through [`data`](Self::data).
    pub fn to_dlpack(&self) -> Result<NonNull<DLManagedTensorVersioned>, Error> {
        let flags = if self.check_writable().is_ok() {
            0
        } else {
            FLAG_READ_ONLY
        };
        self.export(|dl_tensor, manager_ctx| DLManagedTensorVersioned {
            version: VERSION,
            manager_ctx,
            deleter: Some(Managed::DELETER),
            flags,
            dl_tensor,
        })
    }

    /// Like [`to_dlpack`](Self::to_dlpack), in the form before DLPack 1.0. That form has no
    /// read-only flag, so a read-only or overlapping buffer is an error.
    pub fn to_dlpack_legacy(&self) -> Result<NonNull<DLManagedTensor>, Error> {
        self.check_writable().map_err(|_| Error::LegacyReadOnly)?;
        self.export(|dl_tensor, manager_ctx| DLManagedTensor {
            dl_tensor,
            manager_ctx,
            deleter: Some(Managed::DELETER),
        })
    }

    fn export<M>(
        &self,
        manage: impl FnOnce(DLTensor, *mut c_void) -> M,
    ) -> Result<NonNull<M>, Error> {
        let (dtype, ndim) = (self.dtype(), self.ndim());
        let data_type = data_type(dtype).ok_or(Error::NoDlpackType { dtype })?;
        let steps = || self.axes().element_strides(dtype.size());
        steps().try_for_each(|step| step.map(drop))?;

        // The shape is a copy too: a consumer gets it as mutable, and the header must not change.
        let bytes = size_of::<M>() + 2 * ndim * size_of::<i64>();
        let block = entry::allocate::<Native>(bytes, align_of::<M>());
        let managed = NonNull::new(block.cast::<M>()).ok_or(Error::OutOfMemory { bytes })?;
        // SAFETY: the block has room for an `M` and two arrays of `ndim` `i64`s. An `M` holds a `u64`, so
        // they are aligned.
        unsafe {
            let shape = managed.add(1).cast::<i64>().as_ptr();
            let strides = shape.add(ndim);
            for (axis, (&len, step)) in self.shape().iter().zip(steps().flatten()).enumerate() {
                shape.add(axis).write(len as i64);
                strides.add(axis).write(step as i64);
            }
            let tensor = DLTensor {
                data: if self.is_empty() {
                    ptr::null_mut()
                } else {
                    self.data().cast()
                },
                device: DLDevice {
                    device_type: self.device().device_type(),
                    device_id: self.device().id(),
                },
                ndim: ndim as i32,
                dtype: data_type,
                shape,
                strides,
                byte_offset: 0,
            };
            managed.write(manage(
                tensor,
                ManuallyDrop::new(self.clone()).header_ptr().as_ptr().cast(),
            ));
        }
        Ok(managed)
    }
}

/// # Safety
/// `managed` is null, or an export of ours that is not used again.
unsafe fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: `export` allocated the block, and put a reference to the buffer in its context.
    unsafe {
        if let Some(header) = managed.as_ref().map(M::context) {
            entry::free::<Native>(managed.cast());
            Header::release(NonNull::new_unchecked(header.cast()));
        }
    }
}

#[inline(never)]
pub(super) unsafe extern "C" fn delete_versioned(managed: *mut DLManagedTensorVersioned) {
    // SAFETY: only `export` stores this deleter in a tensor, and DLPack has the consumer call it
    // once, on that tensor.
    unsafe { delete(managed) }
}

#[inline(never)]
pub(super) unsafe extern "C" fn delete_legacy(managed: *mut DLManagedTensor) {
    // SAFETY: only `export` stores this deleter in a tensor, and DLPack has the consumer call it
    // once, on that tensor.
    unsafe { delete(managed) }
}
