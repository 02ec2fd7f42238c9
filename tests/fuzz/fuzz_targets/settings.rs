//! Any text as a setting: it never panics, case and outer spaces do not matter, and a size agrees with
//! the same sum in floating point.

#![no_main]

use ndalloc::fuzzing::{parse_idle, parse_size, parse_switch};

const MEMORY: usize = 1 << 34;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let retyped = format!(" {}\n", text.to_ascii_uppercase());
    assert_eq!(parse_size(text, MEMORY), parse_size(&retyped, MEMORY));
    assert_eq!(parse_idle(text), parse_idle(&retyped));
    assert_eq!(parse_switch(text), parse_switch(&retyped));

    if let Ok(Some(bytes)) = parse_size(text, MEMORY) {
        let plain = text.trim().replace('_', "");
        let unit = plain.trim_start_matches(|c: char| c.is_ascii_digit() || c == '.');
        let number: f64 = plain[..plain.len() - unit.len()].parse().unwrap();
        let one = parse_size(&format!("1{unit}"), MEMORY).unwrap().unwrap();
        let expected = number * one as f64;
        assert!((bytes as f64 - expected).abs() <= 1.0 + expected * 1e-8);
    }
});
