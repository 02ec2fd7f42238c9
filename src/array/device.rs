//! Where a buffer's data is, and how to reach memory that the CPU cannot.

use super::Error;

/// A device, by DLPack's numbers.
///
/// ```
/// use ndalloc::array::Device;
///
/// assert!(Device::new(Device::CUDA_HOST, 0)?.is_host_accessible());
/// assert!(!Device::new(Device::CUDA, 1)?.is_host_accessible());
/// # Ok::<(), ndalloc::array::Error>(())
/// ```
// The fields are narrow so that a scalar's header and data fit in 48 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Device {
    device_type: u8,
    is_host_accessible: bool,
    id: i16,
}

impl Device {
    /// Ordinary memory.
    pub const CPU: Self = Self {
        device_type: 1,
        is_host_accessible: true,
        id: 0,
    };

    /// The type of a CUDA GPU's memory.
    pub const CUDA: i32 = 2;
    /// The type of host memory that CUDA has pinned.
    pub const CUDA_HOST: i32 = 3;
    /// The type of a ROCm GPU's memory.
    pub const ROCM: i32 = 10;
    /// The type of host memory that ROCm has pinned.
    pub const ROCM_HOST: i32 = 11;
    /// The type of any device that DLPack has no number for.
    pub const EXTENSION: i32 = 12;
    /// The type of CUDA's managed memory.
    pub const CUDA_MANAGED: i32 = 13;
    /// The type of oneAPI's unified shared memory.
    pub const ONE_API: i32 = 14;

    /// `device_type` is 1 for the CPU, or one of the constants here, and `id` fits in 16 bits. Other
    /// devices, such as OpenCL's, name memory by handles, to which a view could not add an offset.
    pub fn new(device_type: i32, id: i32) -> Result<Self, Error> {
        let refused = Error::DlpackDevice { device_type, id };
        let is_host_accessible = match device_type {
            1 | Self::CUDA_HOST | Self::ROCM_HOST | Self::CUDA_MANAGED => true,
            Self::CUDA | Self::ROCM | Self::EXTENSION | Self::ONE_API => false,
            _ => return Err(refused),
        };
        Ok(Self {
            device_type: device_type as u8,
            is_host_accessible,
            id: id.try_into().or(Err(refused))?,
        })
    }

    /// DLPack's `DLDeviceType`.
    pub fn device_type(self) -> i32 {
        self.device_type.into()
    }

    /// Which device of that type it is.
    pub fn id(self) -> i32 {
        self.id.into()
    }

    /// Whether the CPU can read and write this device's memory.
    #[inline]
    pub fn is_host_accessible(self) -> bool {
        self.is_host_accessible
    }

    #[inline]
    pub(super) fn check_host_accessible(self) -> Result<(), Error> {
        let device_type = self.device_type.into();
        (self.is_host_accessible.then_some(())).ok_or(Error::NotOnHost { device_type })
    }
}

/// Which way a [`Driver`] copies. The numbers are those of `cudaMemcpyKind`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the host's memory to the device's.
    ToDevice = 1,
    /// From the device's memory to the host's.
    ToHost = 2,
    /// From one place on the device to another.
    OnDevice = 3,
}

/// Clears and copies memory that the CPU cannot touch. See [`Handler::on_device`](super::Handler::on_device).
///
/// A call is finished when it returns. `bytes` is never 0. An error is the driver's own code, which
/// reaches the caller in [`Error::Driver`].
pub trait Driver: Send + Sync {
    /// # Safety
    /// `data` is `bytes` of the device's memory, which nothing else is using.
    unsafe fn zero(&self, data: *mut u8, bytes: usize) -> Result<(), i32>;

    /// # Safety
    /// `to` and `from` are `bytes` each, on the sides that `direction` names. Nothing else uses `to`.
    unsafe fn copy(
        &self,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        direction: Direction,
    ) -> Result<(), i32>;
}
