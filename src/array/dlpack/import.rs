//! DLPack import. The buffer wraps the tensor's memory, and calls the tensor's deleter at the end.

use super::{
    CPU, DLDataType, DLManagedTensor, DLManagedTensorVersioned, DLTensor, FLAG_READ_ONLY, Managed,
    VERSION, data_type,
};
use crate::array::foreign::Foreign;
use crate::array::shape::check_ndim;
use crate::array::{Buffer, DType, Error, MAX_DIMS};
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

/// The CPU, CUDA's and ROCm's pinned host memory, and CUDA's managed memory.
const READABLE_DEVICES: [i32; 4] = [CPU, 3, 11, 13];

impl Buffer {
    /// Imports a tensor with no copy, and calls its deleter when the last reference is dropped.
    /// After an error the tensor is untouched, and the caller must still delete it.
    ///
    /// # Safety
    /// The caller owns `managed`, a valid tensor whose deleter works on any thread. Its elements
    /// must meet the conditions of [`from_raw_parts`](Self::from_raw_parts).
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
    let (mut shape, mut strides) = ([0; MAX_DIMS], [0; MAX_DIMS]);
    for axis in 0..ndim {
        // SAFETY: a valid tensor has `ndim` lengths.
        let value = unsafe { tensor.shape.add(axis).read() };
        if value < 0 {
            let what = "length";
            return Err(Error::DlpackNegative { what, value });
        }
        // A length that does not fit in `usize` becomes `usize::MAX`, which `Foreign::check`
        // refuses.
        let len = usize::try_from(value).unwrap_or(usize::MAX);
        shape[axis] = len;
        if !tensor.strides.is_null() {
            // SAFETY: a valid tensor whose `strides` is not null has `ndim` of them.
            let step = unsafe { tensor.strides.add(axis).read() };
            let stride = step.checked_mul(dtype.size() as i64);
            strides[axis] = match stride.and_then(|stride| stride.try_into().ok()) {
                Some(stride) => stride,
                None if len <= 1 => 0,
                None => return Err(Error::Overflow { axis, len }),
            };
        }
    }
    let offset = if tensor.data.is_null() {
        0
    } else {
        tensor.byte_offset as usize
    };
    let data = tensor.data.cast::<u8>().wrapping_add(offset);
    let strides = (!tensor.strides.is_null()).then_some(&strides[..ndim]);
    let foreign = Foreign::check(data, dtype, &shape[..ndim], strides, read_only)?;

    let owned = Owned(managed);
    // SAFETY: `managed` is valid, as this function requires, and has not been deleted yet.
    let (deleter, context) = unsafe { (managed.as_ref().deleter(), managed.as_ref().context()) };
    if !deleter.is_some_and(|deleter| ptr::fn_addr_eq(deleter, M::DELETER)) {
        // SAFETY: this function requires that the elements meet the conditions of `from_raw_parts`
        // until the tensor is deleted.
        return unsafe { foreign.wrap(move || owned.delete()) };
    }
    // One of our own exports comes back as a view of the original, so that `is_shared` is right on
    // both.
    // SAFETY: the deleter is ours, so `context` is a reference to the exported buffer, whose
    // elements the tensor describes. `ManuallyDrop` leaves that reference for the deleter to
    // release.
    let view = unsafe {
        let exported =
            ManuallyDrop::new(Buffer::from_header(NonNull::new_unchecked(context.cast())));
        exported.view(foreign.draft(0)?, foreign.elements)
    };
    owned.delete();
    Ok(view)
}

/// The element type and the number of axes.
fn check(tensor: &DLTensor) -> Result<(DType, usize), Error> {
    let device_type = tensor.device.device_type;
    if !READABLE_DEVICES.contains(&device_type) {
        return Err(Error::DlpackDevice { device_type });
    }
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
    check_ndim(ndim)?;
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
