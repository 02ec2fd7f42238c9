//! Any sequence of calls, on a system that fails as the input says, with the heap checked after each.

#![no_main]

libfuzzer_sys::fuzz_target!(|program: &[u8]| ndalloc::fuzzing::run_program(program));
