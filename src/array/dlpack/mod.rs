//! The structures of [DLPack](https://github.com/dmlc/dlpack) 1, under their C names.
//!
//! See [`Buffer::to_dlpack`](super::Buffer::to_dlpack) and
//! [`Buffer::from_dlpack`](super::Buffer::from_dlpack).

mod export;
mod import;

use super::DType;
use std::ffi::c_void;

/// In [`DLManagedTensorVersioned::flags`]: the consumer must not write.
pub const FLAG_READ_ONLY: u64 = 1;

/// The version that exports declare. It is the first with the 8-bit floats.
const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 1 };

/// A consumer may read a tensor only if it knows the major version.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLPackVersion {
    /// Changes with the layout.
    pub major: u32,
    /// Changes when codes are added.
    pub minor: u32,
}

/// Where a tensor's data is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDevice {
    /// 1 for the CPU. [`Device`](super::Device) has others.
    pub device_type: i32,
    /// 0 for the CPU.
    pub device_id: i32,
}

/// An element type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DLDataType {
    /// 0 signed, 1 unsigned, 2 float, 4 bfloat, 5 complex, 6 bool, 7 to 14 the 8-bit floats.
    pub code: u8,
    /// The size of one lane.
    pub bits: u8,
    /// The number of lanes: 1 unless this is a vector type.
    pub lanes: u16,
}

/// An array's description, without ownership.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct DLTensor {
    /// With `byte_offset`, the element whose indices are all 0.
    pub data: *mut c_void,
    /// Where the data is.
    pub device: DLDevice,
    /// The number of axes.
    pub ndim: i32,
    /// The type of the elements.
    pub dtype: DLDataType,
    /// The length of each axis.
    pub shape: *mut i64,
    /// In elements. Null means C order.
    pub strides: *mut i64,
    /// Added to `data`.
    pub byte_offset: u64,
}

/// The legacy form of an owned tensor.
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensor {
    /// The array.
    pub dl_tensor: DLTensor,
    /// For the producer's own use.
    pub manager_ctx: *mut c_void,
    /// The consumer calls it once. It frees this structure too.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
}

/// An owned tensor.
///
/// ```
/// use ndalloc::array::Buffer;
///
/// let buffer = Buffer::full(&[2, 3], 1.0)?;
/// let tensor = buffer.to_dlpack()?;
/// // SAFETY: the tensor is valid until it is handed over, which happens once.
/// let imported = unsafe {
///     assert_eq!(tensor.as_ref().dl_tensor.ndim, 2);
///     Buffer::from_dlpack(tensor)?
/// };
/// assert_eq!(imported.data(), buffer.data());
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
#[derive(Debug)]
#[repr(C)]
pub struct DLManagedTensorVersioned {
    /// The layout of what follows `deleter`.
    pub version: DLPackVersion,
    /// For the producer's own use.
    pub manager_ctx: *mut c_void,
    /// The consumer calls it once. It frees this structure too.
    pub deleter: Option<unsafe extern "C" fn(*mut Self)>,
    /// [`FLAG_READ_ONLY`], among others.
    pub flags: u64,
    /// The array.
    pub dl_tensor: DLTensor,
}

#[cfg(target_pointer_width = "64")]
const _: () =
    assert!(size_of::<DLManagedTensor>() == 64 && size_of::<DLManagedTensorVersioned>() == 80);

/// What the two owned forms have in common.
trait Managed: Sized + 'static {
    /// The deleter of our exports. An import recognises it by its address, so it must not be
    /// generic: a generic function can have several.
    const DELETER: unsafe extern "C" fn(*mut Self);

    fn context(&self) -> *mut c_void;
    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)>;
}

impl Managed for DLManagedTensor {
    const DELETER: unsafe extern "C" fn(*mut Self) = export::delete_legacy;

    fn context(&self) -> *mut c_void {
        self.manager_ctx
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

impl Managed for DLManagedTensorVersioned {
    const DELETER: unsafe extern "C" fn(*mut Self) = export::delete_versioned;

    fn context(&self) -> *mut c_void {
        self.manager_ctx
    }

    fn deleter(&self) -> Option<unsafe extern "C" fn(*mut Self)> {
        self.deleter
    }
}

fn data_type(dtype: DType) -> Option<DLDataType> {
    Some(DLDataType {
        code: dtype.dlpack_code()?,
        bits: (dtype.size() * 8) as u8,
        lanes: 1,
    })
}
