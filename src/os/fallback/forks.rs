//! Fork handling for a fallback system that has `fork`. Separate heaps and the profile have locks,
//! which a child must be able to take over.

pub(crate) fn process_id() -> usize {
    std::process::id() as usize
}

pub(crate) fn on_fork(before: extern "C" fn(), parent: extern "C" fn(), child: extern "C" fn()) {
    type Handler = extern "C" fn();
    unsafe extern "C" {
        safe fn pthread_atfork(before: Handler, parent: Handler, child: Handler) -> i32;
    }
    pthread_atfork(before, parent, child);
}

/// Runs statements when the program or library is loaded.
macro_rules! at_load {
    ($($statements:tt)*) => {
        #[used]
        #[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func,mod_init_funcs"))]
        #[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
        static AT_LOAD: extern "C" fn() = {
            extern "C" fn at_load() {
                $($statements)*
            }
            at_load
        };
    };
}
pub(crate) use at_load;
