//! What happens when our code is loaded: all that needs the loader's locks, which an allocation must
//! never wait for.

use super::host::{self, BUILD, Host};
use super::{fork, route, start, sweeper};
use crate::os;
use crate::sync::Ordering::Relaxed;
use crate::sync::{AtomicBool, generation};
use std::ffi::CStr;
use std::ptr;

os::at_load! {
    on_load();
}

/// It is called automatically. A library calls it earlier if other constructors may use that library.
pub extern "C" fn on_load() {
    // It guards no other memory: constructors run on one thread.
    static DONE: AtomicBool = AtomicBool::new(false);
    if !DONE.swap(true, Relaxed) {
        // Look for tools now, before the program can change `LD_PRELOAD`. Under one, every copy
        // forwards to the tool's `malloc`.
        if !route::always_forwards() && !start::has_started() {
            join_host();
        }
        generation::watch_for_forks();
        sweeper::note_process();
        fork::register_handlers();
        os::stay_loaded();
        os::spawn::prepare();
    }
}

/// Uses the preloaded library's heap from now on, if there is one.
fn join_host() {
    let Some(table) = os::find_symbol(c"ndalloc_host") else {
        return;
    };
    // SAFETY: every build's table starts with a pointer to a C string.
    let build = unsafe { CStr::from_ptr(table.cast().read()) };
    if build != BUILD {
        let [theirs, ours] = [build, BUILD].map(|build| build.to_bytes().escape_ascii());
        return os::warn(format_args!(
            "the preloaded library is build {theirs}, and this copy is {ours}, so each has its own \
             heap, figures and limit. Build both from one source to share them."
        ));
    }
    // SAFETY: it is this build's table, in a library that stays loaded.
    let host = unsafe { table.cast::<Host>().as_ref() };
    if !ptr::eq(host.copy, &host::TABLE) {
        route::use_host(host);
        host::WAS_TRACKING.store((host.join)(None), Relaxed);
    }
}
