//! The calls of `libndalloc.so`, which is loaded from the path in `LIBNDALLOC`.

use crate::elements::pair;
use crate::{Group, Peer, hide};
use ndalloc::array::DType;
use ndarray::{Array3, s};
use std::ffi::{CStr, CString, c_int, c_void};
use std::hint::black_box;
use std::mem::transmute_copy;

type Raw = *mut c_void;
type View = unsafe extern "C" fn(Raw, usize, *const usize) -> Raw;

/// # Safety
/// The library defines `name` as a function that `F` points to.
unsafe fn function<F>(name: &CStr) -> F {
    let path = CString::new(std::env::var("LIBNDALLOC").expect("the library's path")).unwrap();
    // SAFETY: both strings end in NUL, and the caller names the function's type.
    unsafe {
        let address = libc::dlsym(libc::dlopen(path.as_ptr(), libc::RTLD_NOW), name.as_ptr());
        assert!(!address.is_null(), "{path:?} has no {name:?}");
        transmute_copy(&address)
    }
}

pub fn run() {
    let group = Group("c");
    // SAFETY: the types are those of `ndalloc.h`. Each list has the length given, and each buffer is
    // released once at most.
    unsafe {
        let zeros: unsafe extern "C" fn(c_int, usize, *const usize) -> Raw =
            function(c"ndalloc_buffer_zeros");
        let copy: unsafe extern "C" fn(Raw) -> Raw = function(c"ndalloc_buffer_copy");
        let slice: unsafe extern "C" fn(Raw, usize, *const [isize; 3]) -> Raw =
            function(c"ndalloc_buffer_slice");
        let [permute, reshape, broadcast]: [View; 3] = [
            c"ndalloc_buffer_permute",
            c"ndalloc_buffer_reshape",
            c"ndalloc_buffer_broadcast",
        ]
        .map(|name| function(name));
        let release: unsafe extern "C" fn(Raw) = function(c"ndalloc_buffer_release");
        let release = |buffer: Raw| {
            assert!(!buffer.is_null());
            release(buffer);
        };

        let make = || zeros(DType::Float64 as c_int, 2, [4, 4].as_ptr());
        let (buffer, peer) = (make(), Peer::zeros(&[4, 4][..]));
        let peer = || black_box(&peer);
        group.compare("c/zeros", || release(make()), || Peer::zeros(hide(&[4, 4])));
        group.compare("c/copy", || release(copy(buffer)), || peer().to_owned());
        group.compare(
            "c/permute",
            || release(permute(buffer, 2, [1, 0].as_ptr())),
            || peer().clone().permuted_axes(hide(&[1, 0])),
        );
        group.compare(
            "c/reshape",
            || release(reshape(buffer, 2, [8, 2].as_ptr())),
            || peer().clone().into_shape_with_order(hide(&[8, 2])).unwrap(),
        );
        group.compare(
            "c/slice",
            || release(slice(buffer, 2, [[1, 3, 1], [0, 4, 2]].as_ptr())),
            || peer().clone().slice_move(black_box(s![1..3, 0..4;2])),
        );
        group.compare(
            "c/broadcast",
            || release(broadcast(buffer, 3, [2, 4, 4].as_ptr())),
            || peer().broadcast(hide(&[2, 4, 4])).unwrap(),
        );

        // A copy, so that its pages are written.
        let image = copy(zeros(DType::UInt8 as c_int, 3, [1080, 1920, 3].as_ptr()));
        let planes = permute(image, 3, [2, 0, 1].as_ptr());
        let (_, peer): (_, Array3<u8>) = pair(&[1080, 1920, 3]);
        group.compare(
            "c/hwc-to-chw",
            || release(copy(planes)),
            || {
                peer.view()
                    .permuted_axes([2, 0, 1])
                    .as_standard_layout()
                    .into_owned()
            },
        );
    }
}
