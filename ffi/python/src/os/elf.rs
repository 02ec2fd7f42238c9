//! On Linux with glibc: finding a loaded library's symbols, and redirecting the calls that it makes
//! through its GOT.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicUsize, Ordering::*};

use libc::Elf64_Sym;
use plt_rs::DynamicLibrary;

pub(crate) const CAN_REDIRECT: bool = true;

/// A shared object that is loaded. The handle is never closed, so the object stays loaded.
pub(crate) struct Loaded(NonNull<c_void>);

impl Loaded {
    /// None unless the file is loaded already.
    pub fn at(path: &Path) -> Option<Self> {
        let path = CString::new(path.as_os_str().as_bytes()).ok()?;
        // SAFETY: with `RTLD_NOLOAD` nothing is loaded, so no foreign code runs.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        NonNull::new(handle).map(Self)
    }

    /// The address of a symbol of this object, or of one that it depends on.
    pub fn symbol(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the handle is open.
        let address = unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) };
        (!address.is_null()).then(|| address.expose_provenance())
    }
}

/// The size of the exported variable or function at `address`.
pub(crate) fn symbol_size(address: usize) -> Option<usize> {
    const RTLD_DL_SYMENT: c_int = 1;
    let mut symbol: *const Elf64_Sym = ptr::null();
    // SAFETY: `Dl_info` is pointers, which may be null. With this flag the call stores the address
    // of an entry in the symbol table of a loaded object, or null.
    unsafe {
        let mut info = std::mem::zeroed();
        let entry = (&raw mut symbol).cast();
        libc::dladdr1(address as _, &mut info, entry, RTLD_DL_SYMENT);
        symbol.as_ref().map(|symbol| symbol.st_size as usize)
    }
}

/// Whether one of the nearest callers on this thread's stack lies in `code`.
pub(crate) fn is_called_from(code: &Range<usize>) -> bool {
    let mut callers = [ptr::null_mut(); 24];
    // SAFETY: the call writes at most that many addresses.
    unsafe { libc::backtrace(callers.as_mut_ptr(), callers.len() as c_int) };
    callers.iter().any(|caller| code.contains(&caller.addr()))
}

/// Has a thread that forks call `before` first, and `after` in both processes.
pub(crate) fn around_forks(before: extern "C" fn(), after: extern "C" fn()) {
    // SAFETY: the handlers are in this module, which Python never unloads.
    unsafe { libc::pthread_atfork(Some(before), Some(after), Some(after)) };
}

fn page_size() -> usize {
    // SAFETY: `sysconf` only reads a constant.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// `GLOB_DAT` and `JUMP_SLOT`: the relocations that fill the GOT.
const GOT_KINDS: [u32; 2] = if cfg!(target_arch = "aarch64") {
    [1025, 1026]
} else {
    [6, 7]
};

/// A loaded object's global offset table, through which it calls exported functions.
pub(crate) struct Got(DynamicLibrary<'static>);

impl Got {
    /// That of the object in which `address` lies.
    ///
    /// # Safety
    /// That object is never unloaded.
    pub unsafe fn of(address: usize) -> Option<Self> {
        // SAFETY: `Dl_info` is pointers, which may be null, and the call only fills it in.
        let base = unsafe {
            let mut info: libc::Dl_info = std::mem::zeroed();
            libc::dladdr(address as _, &mut info);
            NonNull::new(info.dli_fbase)?.addr().get()
        };
        let object =
            (plt_rs::collect_modules().into_iter()).find(|object| object.addr() == base)?;
        DynamicLibrary::initialize(object).ok().map(Self)
    }

    /// The slots through which the object calls `name`, if each leads to `function` now.
    ///
    /// A slot that leads elsewhere has been redirected by a profiler, or has yet to be bound
    /// lazily. In both cases someone else could overwrite what we store.
    pub fn slots(&self, name: &CStr, function: usize) -> Option<Vec<Slot>> {
        let (symbols, names) = (self.0.symbols()?, self.0.string_table());
        let slots: Vec<_> = [self.0.addend_relocs(), self.0.plt_rela()]
            .into_iter()
            .flatten()
            .flat_map(|table| table.entries())
            .filter(|relocation| GOT_KINDS.contains(&relocation.symbol_type()))
            .filter(|relocation| {
                let found = symbols.resolve_name(relocation.symbol_index() as usize, names);
                found.is_some_and(|found| found.as_bytes() == name.to_bytes())
            })
            .map(|relocation| self.slot(self.0.base_addr() + relocation.r_offset as usize))
            .collect();
        let is_bound = |slot: &Slot| slot.word.load(Relaxed) == function;
        (!slots.is_empty() && slots.iter().all(is_bound)).then_some(slots)
    }

    fn slot(&self, address: usize) -> Slot {
        let page_of = |address: usize| address - address % page_size();
        // The loader rounds both ends of the RELRO segment down, so a partly covered last page
        // stays writable.
        let headers = self.0.library().program_headers();
        let is_protected = headers
            .filter(|it| it.header_type() == libc::PT_GNU_RELRO)
            .any(|it| {
                let start = self.0.base_addr() + it.virtual_addr();
                (page_of(start)..page_of(start + it.memory_size())).contains(&address)
            });
        Slot {
            // SAFETY: a slot is an aligned word that lasts as long as the object.
            word: unsafe { AtomicUsize::from_ptr(address as *mut usize) },
            protected_page: is_protected.then(|| page_of(address)),
        }
    }
}

/// One entry of a GOT.
pub(crate) struct Slot {
    word: &'static AtomicUsize,
    protected_page: Option<usize>,
}

impl Slot {
    /// Has the object call `function` from now on, on every thread. None if the system forbids it.
    ///
    /// # Safety
    /// `function` can stand in for the one that was there, and no other thread is redirecting.
    #[must_use]
    pub unsafe fn redirect(&self, function: *const ()) -> Option<()> {
        let protect = |access| {
            // SAFETY: the page holds only data, and stays readable throughout.
            let changed = |page| unsafe { libc::mprotect(page as *mut c_void, 1, access) == 0 };
            self.protected_page.is_none_or(changed)
        };
        protect(libc::PROT_READ | libc::PROT_WRITE).then(|| {
            // Release, so that what `function` needs is stored before any thread can call it.
            self.word.store(function.expose_provenance(), Release);
            protect(libc::PROT_READ);
        })
    }
}
