//! Wrappers of glibc functions around which we must act, such as `setuid`. Each then calls glibc's own.

use core::ffi::{CStr, c_char, c_int, c_ulong, c_void};

use libc::{gid_t, uid_t};
use ndalloc::entry::without_background_thread;

use crate::lookup::Function;

/// Exports each function. The export calls its wrapper, with a closure that calls glibc's function.
macro_rules! wrap {
    ($($name:ident($($argument:ident: $type:ty),*) by $wrapper:expr;)*) => {
        $(mod $name {
            use super::*;

            const NAME: &CStr = match CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()) {
                Ok(name) => name,
                Err(_) => unreachable!(),
            };
            pub(super) static NEXT: Function<unsafe extern "C" fn($($type),*) -> c_int> =
                // SAFETY: glibc defines each of the names below, with the type that is given there.
                unsafe { Function::next(NAME) };

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
                // SAFETY: the arguments are the ones that our caller meant for glibc's function.
                $wrapper(|| unsafe { NEXT.get()($($argument),*) })
            }
        })*

        /// Looks up all the addresses at load time, when calling `dlsym` is safe.
        pub(crate) fn prepare() {
            $($name::NEXT.get();)*
        }
    };
}

wrap! {
    // The kernel refuses most of these to a process with a second thread.
    unshare(flags: c_int) by without_background_thread;
    setns(file: c_int, kind: c_int) by without_background_thread;

    // These would leave the background thread with privileges that the program has dropped, or
    // abort because of that thread.
    setuid(user: uid_t) by without_background_thread;
    setgid(group: gid_t) by without_background_thread;
    seteuid(user: uid_t) by without_background_thread;
    setegid(group: gid_t) by without_background_thread;
    setreuid(real: uid_t, effective: uid_t) by without_background_thread;
    setregid(real: gid_t, effective: gid_t) by without_background_thread;
    setresuid(real: uid_t, effective: uid_t, saved: uid_t) by without_background_thread;
    setresgid(real: gid_t, effective: gid_t, saved: gid_t) by without_background_thread;
    setgroups(count: usize, groups: *const gid_t) by without_background_thread;
    initgroups(user: *const c_char, group: gid_t) by without_background_thread;
    capset(header: *mut c_void, sets: *const c_void) by without_background_thread;
    // `prctl` is variadic, but on our targets that does not change how integer arguments are passed.
    prctl(option: c_int, a: c_ulong, b: c_ulong, c: c_ulong, d: c_ulong) by |call| by_option(option, call);
}

fn by_option(option: c_int, prctl: impl FnOnce() -> c_int) -> c_int {
    match option {
        libc::PR_SET_KEEPCAPS
        | libc::PR_SET_SECUREBITS
        | libc::PR_CAPBSET_DROP
        | libc::PR_CAP_AMBIENT
        | libc::PR_SET_NO_NEW_PRIVS
        | libc::PR_SET_SECCOMP => without_background_thread(prctl),
        _ => prctl(),
    }
}
