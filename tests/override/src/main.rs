//! With the feature `override`, C code allocates from the same heap as Rust, however it is linked.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{io, process, ptr, thread};

#[global_allocator]
static GLOBAL: ndalloc::NdAlloc = ndalloc::NdAlloc;

const MIB: usize = 1 << 20;

fn live() -> usize {
    ndalloc::stats().live_bytes
}

/// `strdup` calls `malloc` from inside the C library.
fn the_c_librarys_own_blocks_are_counted_and_limited() {
    let mut text = vec![b'x'; 8 * MIB];
    text.push(0);
    let before = live();
    // SAFETY: the text ends in NUL, and each copy is freed once.
    unsafe {
        let copy = black_box(libc::strdup(text.as_ptr().cast()));
        assert!(live() >= before + 8 * MIB);
        ndalloc::set_limit(Some(live() + MIB));
        assert!(black_box(libc::strdup(text.as_ptr().cast())).is_null());
        assert_eq!(
            io::Error::last_os_error().raw_os_error(),
            Some(libc::ENOMEM)
        );
        ndalloc::set_limit(None);
        libc::free(copy.cast());
    }
    assert_eq!(live(), before);
}

fn the_family_behaves_as_c_requires() {
    let before = live();
    // SAFETY: each block is used within its size, and freed once.
    unsafe {
        let mut block = ptr::null_mut();
        assert_eq!(
            libc::posix_memalign(&mut block, black_box(24), 10),
            libc::EINVAL
        );
        assert_eq!(
            libc::posix_memalign(&mut block, 64, black_box(usize::MAX)),
            libc::ENOMEM
        );
        assert_eq!(libc::posix_memalign(&mut block, 4096, 10), 0);
        for block in [
            block,
            libc::aligned_alloc(4096, 1),
            libc::memalign(4096, 5000),
        ] {
            assert!(live() > before && black_box(block).addr().is_multiple_of(4096));
            libc::free(block);
        }
        assert!(black_box(libc::calloc(black_box(usize::MAX), 2)).is_null());

        let small = libc::calloc(25, 4).cast::<u8>();
        small.write(7);
        let large = black_box(libc::realloc(small.cast(), MIB)).cast::<u8>();
        assert_eq!((large.read(), large.add(99).read()), (7, 0));
        assert!(libc::malloc_usable_size(large.cast()) >= MIB);
        libc::free(large.cast());
        libc::free(black_box(ptr::null_mut()));
    }
    assert_eq!(live(), before);
}

/// The C library frees a thread's TLS under the lock that starting our background thread needs.
fn threads_and_children_come_and_go() {
    // SAFETY: the block is freed once.
    let churn = |size| unsafe { libc::free(black_box(libc::malloc(size))) };
    for round in 0..30 {
        let builder = || thread::Builder::new().stack_size(32 * MIB);
        let threads = [(); 4].map(|()| builder().spawn(move || churn(round << 16)).unwrap());
        threads
            .into_iter()
            .for_each(|thread| thread.join().unwrap());
    }
    assert!(process::Command::new("true").status().unwrap().success());
}

fn what_c_frees_goes_back_to_the_system() {
    // SAFETY: the block is written within its size, and freed once.
    unsafe {
        let block = libc::malloc(100 * MIB);
        block.write_bytes(1, 100 * MIB);
        libc::free(black_box(block));
    }
    let start = Instant::now();
    while ndalloc::stats().cached_bytes > 24 * MIB {
        assert!(start.elapsed() < Duration::from_secs(30));
        thread::sleep(Duration::from_millis(50));
    }
}

fn main() {
    the_family_behaves_as_c_requires();
    the_c_librarys_own_blocks_are_counted_and_limited();
    what_c_frees_goes_back_to_the_system();
    threads_and_children_come_and_go();
}
