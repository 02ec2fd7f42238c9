//! On Linux with glibc: finding a loaded library's symbols, and redirecting the calls that it makes
//! through its GOT.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{self, NonNull};
use std::slice;
use std::sync::atomic::{AtomicUsize, Ordering::*};

use libc::{Elf64_Phdr, Elf64_Sym};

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
pub(crate) fn is_called_from(code: &std::ops::Range<usize>) -> bool {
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

/// `Elf64_Dyn`.
#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

/// `Elf64_Rela`, on a little-endian machine.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

const DT_PLTRELSZ: i64 = 2;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;

/// `GLOB_DAT` and `JUMP_SLOT`: the relocations that fill the GOT.
const GOT_KINDS: [u32; 2] = if cfg!(target_arch = "aarch64") {
    [1025, 1026]
} else {
    [6, 7]
};

/// A loaded object's global offset table, through which it calls exported functions.
pub(crate) struct Got {
    base: usize,
    segments: &'static [Elf64_Phdr],
}

impl Got {
    /// That of the object in which `address` lies.
    ///
    /// # Safety
    /// That object is never unloaded.
    pub unsafe fn of(address: usize) -> Option<Self> {
        unsafe extern "C" fn visit(
            object: *mut libc::dl_phdr_info,
            _: usize,
            search: *mut c_void,
        ) -> c_int {
            // SAFETY: the loader passes a valid description, and the pair that `of` gave it.
            let (object, (address, found)) =
                unsafe { (&*object, &mut *search.cast::<(usize, Option<Got>)>()) };
            let got = Got {
                base: object.dlpi_addr as usize,
                // SAFETY: the program headers stay mapped while the object is loaded. We keep only
                // those of the object at `address`, which is never unloaded.
                segments: unsafe {
                    slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into())
                },
            };
            *found = got.lies_in(libc::PT_LOAD, *address).then_some(got);
            found.is_some().into()
        }
        let mut search: (usize, Option<Self>) = (address, None);
        // SAFETY: `visit` expects this pair, which outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    fn ranges(&self, kind: u32) -> impl Iterator<Item = std::ops::Range<usize>> {
        let of_kind = self.segments.iter().filter(move |each| each.p_type == kind);
        of_kind.map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            start..start + segment.p_memsz as usize
        })
    }

    fn lies_in(&self, kind: u32, address: usize) -> bool {
        self.ranges(kind).any(|range| range.contains(&address))
    }

    fn dynamic(&self, tag: i64) -> Option<usize> {
        let section = self.ranges(libc::PT_DYNAMIC).next()?;
        let count = section.len() / size_of::<Dynamic>();
        // SAFETY: the segment is mapped, and is an array of these.
        let entries = unsafe { slice::from_raw_parts(section.start as *const Dynamic, count) };
        let mut used = entries.iter().take_while(|entry| entry.tag != 0);
        Some(used.find(|entry| entry.tag == tag)?.value)
    }

    /// glibc turns these offsets into addresses, except in a section that is read-only.
    fn table<T>(&self, tag: i64) -> Option<*const T> {
        let address = self.dynamic(tag)?;
        self.lies_in(libc::PT_LOAD, address)
            .then_some(address as *const T)
    }

    fn relocations(&self, table: i64, size: i64) -> &'static [Relocation] {
        let (Some(first), Some(bytes)) = (self.table(table), self.dynamic(size)) else {
            return &[];
        };
        // SAFETY: the dynamic section gives this address and size, and the loader has already read
        // the table there.
        unsafe { slice::from_raw_parts(first, bytes / size_of::<Relocation>()) }
    }

    /// The slots through which the object calls `name`, if each leads to `function` now.
    ///
    /// A slot that leads elsewhere has been redirected by a profiler, or has yet to be bound
    /// lazily. In both cases someone else could overwrite what we store.
    pub fn slots(&self, name: &CStr, function: usize) -> Option<Vec<Slot>> {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB)?;
        let names = self.table::<c_char>(DT_STRTAB)?;
        // SAFETY: a relocation's symbol is in the symbol table, and its name in the string table.
        let is_wanted = |relocation: &&Relocation| unsafe {
            let symbol = symbols.add(relocation.symbol as usize);
            GOT_KINDS.contains(&relocation.kind)
                && CStr::from_ptr(names.add((*symbol).st_name as usize)) == name
        };
        let slots: Vec<_> = [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)]
            .into_iter()
            .flat_map(|(table, size)| self.relocations(table, size))
            .filter(is_wanted)
            .map(|relocation| self.slot(self.base.wrapping_add(relocation.offset)))
            .collect();
        let is_bound = |slot: &Slot| slot.word.load(Relaxed) == function;
        (!slots.is_empty() && slots.iter().all(is_bound)).then_some(slots)
    }

    fn slot(&self, address: usize) -> Slot {
        let page_of = |address: usize| address - address % page_size();
        // The loader rounds both ends of the RELRO segment down, so a partly covered last page
        // stays writable.
        let mut protected = self.ranges(libc::PT_GNU_RELRO);
        let is_protected =
            protected.any(|range| (page_of(range.start)..page_of(range.end)).contains(&address));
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
