//! Buffers and handlers on devices.

use core::ffi::{c_int, c_void};

use ndalloc::array::{Device, Direction, Driver};

use crate::arguments::{RawBuffer, borrow, borrow_if_any, hand_over};
use crate::error::{Failed, or_null};
use crate::handler::{HandlerRef, borrow_handler, into_ref};

/// `ndalloc_driver`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct RawDriver {
    /// The first argument of each function.
    pub ctx: *mut c_void,
    /// `zero(ctx, data, bytes)`, which returns 0 for success.
    pub zero: Option<unsafe extern "C" fn(*mut c_void, *mut c_void, usize) -> c_int>,
    /// `copy(ctx, to, from, bytes, direction)`, which returns 0 for success.
    pub copy: Option<
        unsafe extern "C" fn(*mut c_void, *mut c_void, *const c_void, usize, c_int) -> c_int,
    >,
}

/// A driver whose functions are both there.
struct Checked(RawDriver);

// SAFETY: `ndalloc_handler_on_device` requires functions that work on any thread.
unsafe impl Send for Checked {}
// SAFETY: it also requires that they work on several at once.
unsafe impl Sync for Checked {}

fn outcome(code: Option<c_int>) -> Result<(), i32> {
    code.filter(|&code| code != 0).map_or(Ok(()), Err)
}

impl Driver for Checked {
    unsafe fn zero(&self, data: *mut u8, bytes: usize) -> Result<(), i32> {
        // SAFETY: the C function asks what this one does.
        outcome(
            self.0
                .zero
                .map(|zero| unsafe { zero(self.0.ctx, data.cast(), bytes) }),
        )
    }

    unsafe fn copy(
        &self,
        to: *mut u8,
        from: *const u8,
        bytes: usize,
        direction: Direction,
    ) -> Result<(), i32> {
        // SAFETY: the C function asks what this one does.
        outcome(self.0.copy.map(|copy| unsafe {
            copy(
                self.0.ctx,
                to.cast(),
                from.cast(),
                bytes,
                direction as c_int,
            )
        }))
    }
}

/// [`ndalloc::array::Handler::on_device`].
///
/// # Safety
/// `handler` is null or a live reference, whose memory is on the device. `driver` is null, or its
/// functions work on any thread, and on several at once, for as long as the result is in use.
pub unsafe extern "C" fn ndalloc_handler_on_device(
    handler: *const HandlerRef,
    device_type: c_int,
    device_id: c_int,
    driver: *const RawDriver,
) -> *mut HandlerRef {
    // SAFETY: both pointers are null or valid, and the memory and the driver are the device's, as
    // this function requires.
    or_null(|| unsafe {
        let driver: Option<Box<dyn Driver>> = match driver.as_ref() {
            Some(RawDriver { zero: None, .. }) => return Err(Failed::null("the driver's zero")),
            Some(RawDriver { copy: None, .. }) => return Err(Failed::null("the driver's copy")),
            Some(&driver) => Some(Box::new(Checked(driver))),
            None => None,
        };
        let device = Device::new(device_type, device_id)?;
        Ok(into_ref(borrow_handler(handler).on_device(device, driver)))
    })
}

/// [`ndalloc::array::Buffer::with_device`].
///
/// # Safety
/// `buffer` is null or a live reference, and the device is as that function asks.
pub unsafe extern "C" fn ndalloc_buffer_with_device(
    buffer: *const RawBuffer,
    device_type: c_int,
    device_id: c_int,
) -> *mut RawBuffer {
    // SAFETY: the caller holds `buffer` throughout this call, and answers for the device.
    hand_over(|| unsafe { Ok(borrow(buffer)?.with_device(Device::new(device_type, device_id)?)?) })
}

/// The type of the buffer's device, or 0 for null.
///
/// # Safety
/// `buffer` is null or a live reference.
pub unsafe extern "C" fn ndalloc_buffer_device_type(buffer: *const RawBuffer) -> c_int {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(0, |buffer| buffer.device().device_type())
}

/// The id of the buffer's device, or 0 for null.
///
/// # Safety
/// `buffer` is null or a live reference.
pub unsafe extern "C" fn ndalloc_buffer_device_id(buffer: *const RawBuffer) -> c_int {
    // SAFETY: `buffer` is null, or a reference that the caller holds throughout this call.
    unsafe { borrow_if_any(buffer) }.map_or(0, |buffer| buffer.device().id())
}
