//! Reads environment variables without allocating, and ignores them in a setuid program.

use crate::os::unix;
use std::ffi::c_char;

type List = *const *const c_char;

unsafe extern "C" {
    static mut environ: List;
    /// The stack as the kernel left it: the count of arguments, the arguments, null, and the variables.
    #[cfg(target_env = "gnu")]
    static __libc_stack_end: List;
}

/// The list of variables. A function in `.preinit_array` may allocate before glibc has set
/// `environ`, and the list is then found on the initial stack.
fn list() -> List {
    // SAFETY: `setenv` must not run while another thread reads the environment. The pointer
    // arithmetic follows the ABI's layout of the initial stack, which is never unmapped.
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
    /// Empty until glibc sets `environ`. It tells us whether a null `environ` means start-up or
    /// `clearenv`.
    static program_invocation_name: *const c_char;
}

/// Calls `visit` with the name and value of each variable, until it returns `Some`. In a setuid
/// program, or one with file capabilities, it visits nothing, because an untrusted user set the
/// variables.
pub(crate) fn find_variable<T>(visit: impl FnMut(&[u8], &[u8]) -> Option<T>) -> Option<T> {
    // SAFETY: `getauxval` only reads what the kernel passed at start-up.
    let is_secure = super::keeping_errno(|| unsafe { libc::getauxval(libc::AT_SECURE) }) != 0;
    // SAFETY: `list` is null or the process's environment, which must not change while another
    // thread reads it.
    (!is_secure).then(|| unsafe { unix::find_in_environment(list(), visit) })?
}
