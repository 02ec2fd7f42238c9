//! DLPack import. The buffer wraps the tensor's memory, and calls the tensor's deleter at the end.

use super::{
    DLDataType, DLManagedTensor, DLManagedTensorVersioned, DLTensor, FLAG_READ_ONLY, Managed,
    VERSION, data_type,
};
use crate::array::header::Draft;
use crate::array::shape::OwnAxes;
use crate::array::{Buffer, DType, Device, Error, foreign};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

impl Buffer {
    /// Imports a tensor with no copy, and calls its deleter when the last reference is dropped. The
    /// buffer keeps the tensor's [`Device`]. After an error the tensor is untouched, and the caller
    /// must still delete it.
    ///
    /// # Safety
    /// The caller owns `managed`, a valid tensor whose deleter works on any thread. Its elements
    /// must meet the conditions of [`from_raw_parts`](Self::from_raw_parts), on its device.
    pub unsafe fn from_dlpack(managed: NonNull<DLManagedTensorVersioned>) -> Result<Self, Error> {
        // SAFETY: the caller owns a valid tensor. Every DLPack version starts with its version
        // number, and we read the rest only if we know that version's layout.
        unsafe {
            let major = (*managed.as_ptr()).version.major;
            if major != VERSION.major {
                return Err(Error::DlpackVersion { major });
            }
            let &DLManagedTensorVersioned {
                dl_tensor, flags, ..
            } = managed.as_ref();
            import(managed, dl_tensor, flags & FLAG_READ_ONLY != 0)
        }
    }

    /// Like [`from_dlpack`](Self::from_dlpack), for the form before DLPack 1.0. That form does not
    /// say whether writing is allowed, so the buffer is read-only, as it would be in NumPy.
    ///
    /// # Safety
    /// As for [`from_dlpack`](Self::from_dlpack).
    pub unsafe fn from_dlpack_legacy(managed: NonNull<DLManagedTensor>) -> Result<Self, Error> {
        // SAFETY: the caller owns `managed`, a valid tensor, and `tensor` is read from it, as
        // `import` requires.
        unsafe {
            let tensor = managed.as_ref().dl_tensor;
            import(managed, tensor, true)
        }
    }
}

/// # Safety
/// As for [`Buffer::from_dlpack`], and `tensor` is the one in `managed`.
unsafe fn import<M: Managed>(
    managed: NonNull<M>,
    tensor: DLTensor,
    read_only: bool,
) -> Result<Buffer, Error> {
    let (dtype, ndim) = check(&tensor)?;
    let device = Device::new(tensor.device.device_type, tensor.device.device_id)?;
    let (mut given, mut axes) = (OwnAxes::new(), OwnAxes::new());
    // SAFETY: the loop sets every axis, or returns.
    let mut new = unsafe { given.reset(ndim) }?;
    for axis in 0..ndim {
        // SAFETY: a valid tensor has `ndim` lengths.
        let value = unsafe { tensor.shape.add(axis).read() };
        if value < 0 {
            let what = "length";
            return Err(Error::DlpackNegative { what, value });
        }
        // A length that does not fit in `usize` becomes `usize::MAX`, which `foreign::check`
        // refuses.
        let len = usize::try_from(value).unwrap_or(usize::MAX);
        // SAFETY: a valid tensor whose `strides` is not null has `ndim` of them.
        let step =
            NonNull::new(tensor.strides).map_or(0, |steps| unsafe { steps.add(axis).read() });
        let stride = step.checked_mul(dtype.size() as i64);
        match stride.and_then(|stride| stride.try_into().ok()) {
            Some(stride) => new.set(axis, len, stride),
            None if len <= 1 => new.set(axis, len, 0),
            None => return Err(Error::Overflow { axis, len }),
        }
    }
    let data = NonNull::new(tensor.data.cast::<u8>()).map_or(ptr::null_mut(), |data| {
        data.as_ptr().wrapping_add(tensor.byte_offset as usize)
    });
    let strides = (!tensor.strides.is_null()).then_some(given.get().strides);
    let mut elements = foreign::check(
        data,
        dtype,
        given.get().shape,
        strides,
        read_only,
        &mut axes,
    )?;
    elements.device = device;

    let owned = Owned(managed);
    // SAFETY: `managed` is valid, as this function requires, and has not been deleted yet.
    let (deleter, context) = unsafe { (managed.as_ref().deleter(), managed.as_ref().context()) };
    if !deleter.is_some_and(|deleter| ptr::fn_addr_eq(deleter, M::DELETER)) {
        // SAFETY: this function requires that the elements meet the conditions of `from_raw_parts`
        // until the tensor is deleted.
        return unsafe { Draft::foreign(elements, axes.get(), move || owned.delete()) };
    }
    // One of our own exports comes back as a view of the original, so that `is_shared` is right on
    // both.
    // SAFETY: the deleter is ours, so `context` is a reference to the exported buffer, whose
    // elements the tensor describes. `ManuallyDrop` leaves that reference for the deleter to
    // release.
    let view = unsafe {
        let exported =
            ManuallyDrop::new(Buffer::from_header(NonNull::new_unchecked(context.cast())));
        exported.view_of(elements, axes.get())
    }?;
    owned.delete();
    Ok(view)
}

/// The element type and the number of axes.
fn check(tensor: &DLTensor) -> Result<(DType, usize), Error> {
    let DLDataType { code, bits, lanes } = tensor.dtype;
    let dtype = DType::ALL
        .iter()
        .find(|&&dtype| data_type(dtype) == Some(tensor.dtype));
    let &dtype = dtype.ok_or(Error::DlpackType { code, bits, lanes })?;
    let value = tensor.ndim.into();
    let ndim = usize::try_from(value).map_err(|_| Error::DlpackNegative {
        what: "ndim",
        value,
    })?;
    if ndim > 0 && tensor.shape.is_null() {
        return Err(Error::Null {
            what: "the tensor's shape",
        });
    }
    Ok((dtype, ndim))
}

/// A tensor that we have the right to delete. Dropping this leaves it with the caller.
struct Owned<M>(NonNull<M>);

// SAFETY: `from_dlpack` requires a deleter that works on any thread.
unsafe impl<M> Send for Owned<M> {}

impl<M: Managed> Owned<M> {
    fn delete(self) {
        // SAFETY: the tensor is valid until this, the one call of its deleter.
        unsafe {
            if let Some(deleter) = self.0.as_ref().deleter() {
                deleter(self.0.as_ptr());
            }
        }
    }
}
