//! Finds functions by name, in the program and its other libraries.

use core::ffi::{CStr, c_void};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};
use core::{mem, ptr};

/// A function that `F` points to. Look it up at load time: later, `dlsym` would take the loader's lock under
/// whatever locks the program holds, and clear the error that `dlerror` was about to report.
pub(crate) struct Function<F> {
    name: &'static CStr,
    is_next: bool,
    address: AtomicPtr<c_void>,
    kind: PhantomData<F>,
}

impl<F> Function<F> {
    /// The definition that the program's own calls reach.
    ///
    /// # Safety
    /// glibc defines `name`, and `F` is a pointer to a function of its type.
    pub(crate) const unsafe fn first(name: &'static CStr) -> Self {
        Self {
            name,
            is_next: false,
            address: AtomicPtr::new(ptr::null_mut()),
            kind: PhantomData,
        }
    }

    /// The definition that comes after ours.
    ///
    /// # Safety
    /// As for [`Function::first`].
    pub(crate) const unsafe fn next(name: &'static CStr) -> Self {
        Self {
            name,
            is_next: true,
            address: AtomicPtr::new(ptr::null_mut()),
            kind: PhantomData,
        }
    }

    /// It is looked up on the first call, because the constructors of other libraries can run before ours.
    pub(crate) fn get(&self) -> F {
        let scope = if self.is_next {
            libc::RTLD_NEXT
        } else {
            libc::RTLD_DEFAULT
        };
        // SAFETY: the name is a C string, and the constructors require that it is defined as an `F`. Every
        // thread that sees null finds the same address, of code that the loader has made ready.
        unsafe {
            if self.address.load(Relaxed).is_null() {
                self.address
                    .store(libc::dlsym(scope, self.name.as_ptr()), Relaxed);
            }
            mem::transmute_copy(&self.address.load(Relaxed))
        }
    }
}

pub(crate) type Free = unsafe extern "C" fn(*mut c_void);
pub(crate) type Realloc = unsafe extern "C" fn(*mut c_void, usize) -> *mut c_void;
