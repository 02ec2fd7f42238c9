//! `libndalloc.so` and `libndalloc.a`: a symbol for each function of `ndalloc_abi`.

mod budget;
mod os;
mod track;

use ndalloc_abi::types::*;

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "some of the functions are safe")]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: `ndalloc.h` requires of the C caller what the function called here requires
            // of us, and the arguments are passed on unchanged.
            unsafe { ndalloc_abi::$name($($argument),*) }
        }
    )*};
}
ndalloc_abi::with_functions!(export);

ndalloc::before_constructors!(ndalloc::entry::on_load);
