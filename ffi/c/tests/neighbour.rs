//! Another Rust static library, with its own copy of the standard library and of the unwinding support.

#[unsafe(no_mangle)]
extern "C" fn neighbour_catches_its_panic() -> bool {
    std::panic::catch_unwind(|| panic!("as expected")).is_err()
}
