//! Fast TLS access for shared libraries. There, `thread_local!` costs a call to `__tls_get_addr`,
//! and stable Rust cannot choose a faster TLS model, so this is assembly.

/// Defines `own_slot()`, which gives the calling thread's `$type`. A Rust program has no need of
/// assembly.
#[cfg(not(all(
    feature = "internal",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
macro_rules! thread_slot {
    ($type:ty = $new:expr, $anchor:path) => {
        $crate::os::plain_thread_slot!($type = $new);
    };
}

/// Defines `own_slot()` for the libraries in `ffi/`. The variable starts as the address of the
/// static `$anchor` and seven zero words, which must equal `$new`.
///
/// It uses a TLS descriptor, which works however the library is loaded. If there is static TLS to
/// spare, the loader points the descriptor at a two-instruction function, and otherwise at a slower
/// one. The variable's symbol is named after the anchor, so that two copies of this crate in one
/// program do not collide.
#[cfg(all(
    feature = "internal",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
macro_rules! thread_slot {
    ($type:ty = $new:expr, $anchor:path) => {
        std::arch::global_asm!(
            ".pushsection .tdata.{anchor},\"awT\",@progbits",
            ".balign 8",
            ".globl {anchor}.words",
            ".hidden {anchor}.words",
            ".type {anchor}.words, @tls_object",
            ".size {anchor}.words, 64",
            "{anchor}.words:",
            ".quad {anchor}, 0, 0, 0, 0, 0, 0, 0",
            ".popsection",
            anchor = sym $anchor,
        );

        #[inline(always)]
        fn own_slot() -> *const $type {
            let address;
            // SAFETY: this is the ABI's TLSDESC sequence. The call should preserve all other
            // registers, but glibc before 2.40 can overwrite vector registers, so those are
            // declared as clobbered.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(
                    "lea rax, [rip + {anchor}.words@TLSDESC]",
                    "call qword ptr [rax + {anchor}.words@TLSCALL]",
                    "add rax, qword ptr fs:[0]",
                    anchor = sym $anchor,
                    out("rax") address,
                    // LLVM aligns the stack for the call only where it has made a frame, and the
                    // slower function calls `malloc`. Saving a register makes it do that first.
                    out("r15") _,
                    out("xmm0") _, out("xmm1") _, out("xmm2") _, out("xmm3") _,
                    out("xmm4") _, out("xmm5") _, out("xmm6") _, out("xmm7") _,
                    out("xmm8") _, out("xmm9") _, out("xmm10") _, out("xmm11") _,
                    out("xmm12") _, out("xmm13") _, out("xmm14") _, out("xmm15") _,
                    out("xmm16") _, out("xmm17") _, out("xmm18") _, out("xmm19") _,
                    out("xmm20") _, out("xmm21") _, out("xmm22") _, out("xmm23") _,
                    out("xmm24") _, out("xmm25") _, out("xmm26") _, out("xmm27") _,
                    out("xmm28") _, out("xmm29") _, out("xmm30") _, out("xmm31") _,
                    out("k1") _, out("k2") _, out("k3") _, out("k4") _,
                    out("k5") _, out("k6") _, out("k7") _,
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!(
                    "adrp x0, :tlsdesc:{anchor}.words",
                    "ldr x1, [x0, :tlsdesc_lo12:{anchor}.words]",
                    "add x0, x0, :tlsdesc_lo12:{anchor}.words",
                    ".tlsdesccall {anchor}.words",
                    "blr x1",
                    "mrs x1, tpidr_el0",
                    "add x0, x0, x1",
                    anchor = sym $anchor,
                    out("x0") address,
                    out("x1") _,
                    out("x30") _,
                );
            }
            address
        }

    };
}
pub(crate) use thread_slot;

/// Defines `static_slot()`, which gives the same variable as `own_slot()` with no call, and
/// `first_word_of_static_slot()`. A library that uses either can be linked or preloaded, but `dlopen` may
/// refuse it.
#[cfg(feature = "malloc")]
macro_rules! static_thread_slot {
    ($type:ty, $anchor:path) => {
        #[inline(always)]
        fn static_slot() -> *const $type {
            let address;
            // SAFETY: this is the ABI's initial-exec sequence, which only reads.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(
                    "mov {address}, qword ptr fs:[0]",
                    "add {address}, qword ptr [rip + {anchor}.words@GOTTPOFF]",
                    anchor = sym $anchor,
                    address = out(reg) address,
                    options(nostack, pure, readonly),
                );
                #[cfg(target_arch = "aarch64")]
                std::arch::asm!(
                    "adrp {address}, :gottprel:{anchor}.words",
                    "ldr {address}, [{address}, :gottprel_lo12:{anchor}.words]",
                    "mrs {thread}, tpidr_el0",
                    "add {address}, {address}, {thread}",
                    anchor = sym $anchor,
                    address = out(reg) address,
                    thread = out(reg) _,
                    options(nostack, pure, readonly),
                );
            }
            address
        }

        #[inline(always)]
        fn first_word_of_static_slot() -> *const () {
            let word;
            // SAFETY: this reads the calling thread's own variable.
            unsafe {
                #[cfg(target_arch = "x86_64")]
                std::arch::asm!(
                    "mov {word}, qword ptr [rip + {anchor}.words@GOTTPOFF]",
                    "mov {word}, qword ptr fs:[{word}]",
                    anchor = sym $anchor,
                    word = out(reg) word,
                    options(nostack, pure, readonly, preserves_flags),
                );
                #[cfg(target_arch = "aarch64")]
                {
                    word = *static_slot().cast::<*const ()>();
                }
            }
            word
        }
    };
}
#[cfg(feature = "malloc")]
pub(crate) use static_thread_slot;

#[cfg(all(
    feature = "malloc",
    not(any(target_arch = "x86_64", target_arch = "aarch64"))
))]
compile_error!("ndalloc replaces malloc only on x86-64 and AArch64");
