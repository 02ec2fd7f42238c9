//! Each thread's slot in TLS, and the callback at thread exit.

use super::keeping_errno;
use std::ffi::c_void;
use std::sync::OnceLock;
use windows_sys::Win32::System::Threading::{
    TLS_OUT_OF_INDEXES, TlsAlloc, TlsGetValue, TlsSetValue,
};

type AtExit = unsafe extern "C" fn(*mut c_void);

static KEY: OnceLock<(ExitKey, AtExit)> = OnceLock::new();

/// The loader calls this as each thread starts and ends. `FlsAlloc` would be simpler, but its callback also
/// runs when a fiber is deleted, and then on whichever thread deletes it.
#[used]
#[unsafe(link_section = ".CRT$XLX")]
static CALLBACK: unsafe extern "system" fn(*mut c_void, u32, *mut c_void) = on_event;

unsafe extern "system" fn on_event(_module: *mut c_void, event: u32, _: *mut c_void) {
    const DLL_THREAD_DETACH: u32 = 3;
    if let Some(&(key, at_exit)) = KEY.get().filter(|_| event == DLL_THREAD_DETACH)
        && let Some(value) = Some(key.get()).filter(|value| !value.is_null())
    {
        // SAFETY: null is never passed to `at_exit`, so storing it is always allowed. `set`
        // required that `at_exit` accept `value`.
        unsafe {
            key.set(std::ptr::null());
            at_exit(value);
        }
    }
}

/// A pointer per thread, which is handed to a function when the thread exits.
#[derive(Clone, Copy)]
pub(crate) struct ExitKey(u32);

impl ExitKey {
    /// `None` if the process has used up its TLS indices, or if an `ExitKey` already exists.
    pub(crate) fn new(at_exit: AtExit) -> Option<Self> {
        unsafe extern "C" {
            /// The C runtime's table of callbacks. The linker keeps it only if something refers to it.
            static _tls_used: u8;
        }
        // SAFETY: both statics are only read, and the call has no arguments.
        let index = keeping_errno(|| unsafe {
            (&raw const _tls_used).read_volatile();
            (&raw const CALLBACK).read_volatile();
            TlsAlloc()
        });
        let key = Some(Self(index)).filter(|_| index != TLS_OUT_OF_INDEXES)?;
        KEY.set((key, at_exit)).ok().map(|()| key)
    }

    pub(crate) fn get(self) -> *mut c_void {
        // SAFETY: the key is never freed.
        keeping_errno(|| unsafe { TlsGetValue(self.0) })
    }

    /// # Safety
    /// The key's function may be called with `value` when this thread exits.
    pub(crate) unsafe fn set(self, value: *const c_void) {
        // SAFETY: the key is never freed, and this function requires that the exit function accept
        // `value`.
        keeping_errno(|| unsafe { TlsSetValue(self.0, value) });
    }
}

/// Defines `own_slot()`, which gives the calling thread's `$type`.
#[cfg(target_env = "msvc")]
macro_rules! thread_slot {
    ($type:ty = $new:expr, $anchor:path) => {
        $crate::os::plain_thread_slot!($type = $new);
    };
}

/// Defines the same function in assembly. With the GNU toolchain, `thread_local!` makes two
/// calls, allocates, and is freed before the thread's last allocations. A new slot is the address
/// of the static `$anchor` and seven zero words. Its symbol is named after the anchor, so that two
/// copies of this crate in one program do not collide.
#[cfg(not(target_env = "msvc"))]
macro_rules! thread_slot {
    ($type:ty = $new:expr, $anchor:path) => {
        std::arch::global_asm!(
            ".section .tls$,\"dw\"",
            ".balign 8",
            ".globl {anchor}.words",
            "{anchor}.words:",
            ".quad {anchor}, 0, 0, 0, 0, 0, 0, 0",
            ".text",
            anchor = sym $anchor,
        );

        #[inline(always)]
        fn own_slot() -> *const $type {
            let address;
            // SAFETY: this is the ABI's TLS sequence, and only reads: the thread's table of blocks,
            // then this module's block, then the variable's offset in it. We compute that offset
            // from the start of the TLS template, the first word of `_tls_used`, because GNU ld
            // wrongly relocates a `@SECREL32` with the module.
            unsafe {
                std::arch::asm!(
                    "movl _tls_index(%rip), {index:e}",
                    "movq %gs:0x58, {address}",
                    "movq ({address}, {index}, 8), {address}",
                    "leaq {anchor}.words(%rip), {index}",
                    "subq _tls_used(%rip), {address}",
                    "addq {index}, {address}",
                    anchor = sym $anchor,
                    index = out(reg) _,
                    address = out(reg) address,
                    options(att_syntax, nostack, pure, readonly),
                );
            }
            address
        }
    };
}
pub(crate) use thread_slot;
