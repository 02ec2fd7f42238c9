//! `libndalloc.so` and `libndalloc.a`: a symbol for each function of `ndalloc_abi`.

mod track;

use ndalloc_abi::types::*;

macro_rules! export {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe, reason = "some of the functions are safe")]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the header gives the C caller the conditions of the function called here.
            unsafe { ndalloc_abi::$name($($argument),*) }
        }
    )*};
}
ndalloc_abi::with_functions!(export);

/// Priorities up to 100 are closed to applications, so in a static link this runs before any of the
/// program's constructors can allocate.
#[used]
#[unsafe(link_section = ".init_array.00099")]
static ON_LOAD: extern "C" fn() = ndalloc_abi::on_load;
