//! Puts off SIGTERM's default action until the watcher has written a report.
//!
//! A handler in Python would not run during a long native call, and the program could see it. The
//! watcher has no standard error of its own, so it hands its text back to the handler to print.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::SeqCst};

/// How long the handler waits for the report, and then for a reader of it, in milliseconds.
const PATIENCE: c_int = 3000;

/// The process that is to report. Its forked children inherit the handler.
static PROCESS: AtomicI32 = AtomicI32::new(0);
static HAS_COME: AtomicBool = AtomicBool::new(false);
static IS_DYING: AtomicBool = AtomicBool::new(false);
static LAST_WORDS: OnceLock<String> = OnceLock::new();

extern "C" fn handle(_: c_int, signal: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`, and every call here is async-signal-safe.
    unsafe {
        let own = libc::getpid();
        if own == PROCESS.load(SeqCst) {
            // This thread may hold a lock that the watcher needs, so it goes on for now. But a
            // program that has signalled itself expects to go no further.
            if !HAS_COME.swap(true, SeqCst) && (*signal).si_pid() != own {
                return;
            }
            for _ in (0..PATIENCE).take_while(|_| LAST_WORDS.get().is_none()) {
                libc::poll(ptr::null_mut(), 0, 1);
            }
            let mut errors = libc::pollfd {
                fd: libc::STDERR_FILENO,
                events: libc::POLLOUT,
                revents: 0,
            };
            if IS_DYING.swap(true, SeqCst) {
                // Another thread is printing, and will end the process.
                loop {
                    libc::pause();
                }
            }
            if let Some(text) = LAST_WORDS.get()
                && libc::poll(&mut errors, 1, PATIENCE) == 1
            {
                libc::write(errors.fd, text.as_ptr().cast(), text.len());
            }
        }
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        libc::raise(libc::SIGTERM);
    }
}

/// Replaces the handler if it is `old`.
fn replace(old: libc::sighandler_t, new: libc::sighandler_t) {
    // SAFETY: all zeros is a valid `sigaction`, and `new` is a handler for these flags.
    unsafe {
        let mut action: libc::sigaction = zeroed();
        libc::sigaction(libc::SIGTERM, ptr::null(), &mut action);
        if action.sa_sigaction == old {
            (action.sa_sigaction, action.sa_flags) = (new, libc::SA_SIGINFO | libc::SA_RESTART);
            libc::sigaction(libc::SIGTERM, &action, ptr::null_mut());
        }
    }
}

fn handler() -> libc::sighandler_t {
    handle as *const () as libc::sighandler_t
}

fn signal_self() {
    // SAFETY: the calls have no requirements.
    unsafe { libc::kill(libc::getpid(), libc::SIGTERM) };
}

/// Does nothing if the program handles or ignores the signal, as process 1 does by default.
pub fn catch() {
    if std::process::id() != 1 {
        PROCESS.store(std::process::id() as i32, SeqCst);
        replace(libc::SIG_DFL, handler());
    }
}

/// Undoes [`catch`], and dies if the signal has come meanwhile.
pub fn release() {
    replace(handler(), libc::SIG_DFL);
    if has_come() {
        signal_self();
    }
}

pub fn has_come() -> bool {
    HAS_COME.load(SeqCst) && PROCESS.load(SeqCst) == std::process::id() as i32
}

pub fn die_saying(text: String) {
    _ = LAST_WORDS.set(text);
    signal_self();
}
