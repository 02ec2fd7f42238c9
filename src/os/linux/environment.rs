//! The environment, as far as the process may trust it.

use crate::os::unix;
use std::ffi::c_char;

type List = *const *const c_char;

unsafe extern "C" {
    static mut environ: List;
    /// The stack as the kernel left it: the count of arguments, the arguments, null, and the variables.
    #[cfg(target_env = "gnu")]
    static __libc_stack_end: List;
}

/// glibc sets `environ` only after `.preinit_array` has run, and that may allocate.
fn list() -> List {
    // SAFETY: whoever changes the environment has promised that no other thread is reading. The walk
    // follows the layout that the ABI gives the first stack, which is never unmapped.
    unsafe {
        #[cfg(target_env = "gnu")]
        if environ.is_null() && *program_invocation_name == 0 {
            let count = (*__libc_stack_end).addr();
            return __libc_stack_end.add(1 + count + 1);
        }
        environ
    }
}

#[cfg(target_env = "gnu")]
unsafe extern "C" {
    /// Empty until `environ` is set. That tells the start of a program from one that has called `clearenv`.
    static program_invocation_name: *const c_char;
}

/// Calls `visit` with the name and value of each variable, until it gives something. A setuid program, or
/// one with file capabilities, has none: they come from a user who must not steer it.
pub(crate) fn find_variable<T>(visit: impl FnMut(&[u8], &[u8]) -> Option<T>) -> Option<T> {
    // SAFETY: `getauxval` only reads what the kernel passed at start-up.
    let is_secure = super::keeping_errno(|| unsafe { libc::getauxval(libc::AT_SECURE) }) != 0;
    // SAFETY: it is the environment, which nobody may change while another thread reads it.
    (!is_secure).then(|| unsafe { unix::find_in_environment(list(), visit) })?
}
