//! A look at the floating-point flags that costs less than a call of libc.

/// False only if none of invalid, divide-by-zero, overflow and underflow is set.
#[inline(always)]
pub(crate) fn may_have_float_flags() -> bool {
    cfg_if::cfg_if! {
        if #[cfg(target_arch = "x86_64")] {
            const FLAGS: u32 = 0b1_1101;
            let (x87, mut sse): (u16, u32);
            sse = 0;
            // SAFETY: the two instructions only store the status of each unit.
            unsafe {
                std::arch::asm!("fnstsw ax", "stmxcsr [{}]", in(reg) &raw mut sse, out("ax") x87, options(nostack, preserves_flags));
            }
            (u32::from(x87) | sse) & FLAGS != 0
        } else {
            true
        }
    }
}
