//! Tells the dynamic loader's calls of `malloc` from the program's, by their return address.
//!
//! The fast path must end in a jump here, or the address would be our own. The tests of `ffi/malloc`
//! check that it does.

use super::{EntryPoint, slow};
use crate::os;

/// As the slow path of [`super::allocate`] or [`super::allocate_zeroed`].
#[unsafe(naked)]
pub(super) extern "C" fn allocate<D: EntryPoint>(
    size: usize,
    align: usize,
    zeroed: bool,
) -> *mut u8 {
    os::loader::jump_with_return_address!(allocate_for::<D>)
}

extern "C" fn allocate_for<D: EntryPoint>(
    size: usize,
    align: usize,
    zeroed: bool,
    caller: usize,
) -> *mut u8 {
    D::slot().for_loader(os::loader::contains(caller), || {
        if zeroed {
            slow::allocate_zeroed::<D>(size, align)
        } else {
            slow::allocate::<D>(size, align)
        }
    })
}
