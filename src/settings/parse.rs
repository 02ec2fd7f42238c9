//! Reads sizes, times and switches as people type them, without allocating.

use std::fmt;
use std::time::Duration;

const SIZES: &str = "a size such as 2GiB, 2 GB, 1.5g or 2000000, a share such as 80%, or none";
const TIMES: &str = "milliseconds such as 1000, a time such as 250ms, 2s or 5min, or never";
const SWITCHES: &str = "1 or 0 (or on, off, true, false, yes, no)";

/// Why a setting's text was refused, and what would be accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SettingError {
    cause: &'static str,
    accepted: &'static str,
}

impl fmt::Display for SettingError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{}; expected {}", self.cause, self.accepted)
    }
}

impl std::error::Error for SettingError {}

/// A number of bytes, or `None` for no limit. A percentage is taken of `memory`.
pub fn parse_size(text: &str, memory: usize) -> Result<Option<usize>, SettingError> {
    let refuse = |cause| SettingError {
        cause,
        accepted: SIZES,
    };
    if is_one_of(text, &["none", "off", "unlimited", "max"]) {
        return Ok(None);
    }
    let (number, unit) = Decimal::read(text).map_err(refuse)?;
    let bytes = if unit == "%" {
        if number.digits > 100 * number.scale {
            return Err(refuse("it is more than 100%"));
        }
        number.times(memory as u64) / 100
    } else {
        let unit = bytes_in(unit).ok_or(refuse("the unit is unknown"))?;
        if unit == 1 && number.digits % number.scale != 0 {
            return Err(refuse("a fraction needs a unit"));
        }
        number.times(unit)
    };
    let bytes = usize::try_from(bytes).map_err(|_| refuse("it is too large"))?;
    Ok(Some(bytes))
}

/// `GB` is decimal; `g`, `Gi` and `GiB` are binary.
fn bytes_in(unit: &str) -> Option<u64> {
    if is_one_of(unit, &["", "b", "byte", "bytes"]) {
        return Some(1);
    }
    let (prefix, rest) = unit.split_at_checked(1)?;
    let mut prefixes = ["k", "m", "g", "t", "p"].iter();
    let power = prefixes.position(|known| prefix.eq_ignore_ascii_case(known))? as u32 + 1;
    match rest {
        "b" | "B" => Some(1000_u64.pow(power)),
        _ if is_one_of(rest, &["", "i", "ib"]) => Some(1024_u64.pow(power)),
        _ => None,
    }
}

/// A time, or `None` for never.
pub fn parse_idle(text: &str) -> Result<Option<Duration>, SettingError> {
    const UNITS: [(&[&str], u64); 4] = [
        (&["", "ms", "msec", "millisecond", "milliseconds"], 1),
        (&["s", "sec", "secs", "second", "seconds"], 1000),
        (&["m", "min", "mins", "minute", "minutes"], 60_000),
        (&["h", "hour", "hours"], 3_600_000),
    ];
    let refuse = |cause| SettingError {
        cause,
        accepted: TIMES,
    };
    if is_one_of(text, &["never", "none", "off"]) {
        return Ok(None);
    }
    let (number, unit) = Decimal::read(text).map_err(refuse)?;
    let unit = UNITS.iter().find(|(names, _)| is_one_of(unit, names));
    let (_, unit) = unit.ok_or(refuse("the unit is unknown"))?;
    let micros = u64::try_from(number.times(unit * 1000)).map_err(|_| refuse("it is too large"))?;
    Ok(Some(Duration::from_micros(micros)))
}

/// On or off.
pub fn parse_switch(text: &str) -> Result<bool, SettingError> {
    let on = is_one_of(text, &["1", "on", "true", "yes"]);
    let known = on || is_one_of(text, &["0", "off", "false", "no"]);
    known.then_some(on).ok_or(SettingError {
        cause: "it is neither on nor off",
        accepted: SWITCHES,
    })
}

/// What `NDALLOC_CHECK` asks for.
#[cfg(feature = "track")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Checks {
    Nothing,
    Faults,
    FaultsAndLeaks,
}

/// A switch, or `leaks`.
#[cfg(feature = "track")]
pub(crate) fn parse_checks(text: &str) -> Result<Checks, SettingError> {
    match parse_switch(text) {
        Ok(false) => Ok(Checks::Nothing),
        Ok(true) => Ok(Checks::Faults),
        Err(_) if is_one_of(text, &["leaks"]) => Ok(Checks::FaultsAndLeaks),
        Err(_) => Err(SettingError {
            cause: "it is neither on, off nor leaks",
            accepted: "1 or 0 (or on, off, true, false, yes, no), or leaks",
        }),
    }
}

#[inline(never)]
fn is_one_of(text: &str, words: &[&str]) -> bool {
    let text = text.trim();
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// The number `digits / scale`, exactly. Both fit in 64 bits, so no product here overflows.
struct Decimal {
    digits: u128,
    scale: u128,
}

impl Decimal {
    /// Splits `text` into its number and its unit. `_` may separate digits.
    fn read(text: &str) -> Result<(Self, &str), &'static str> {
        let text = text.trim();
        if text.starts_with('-') {
            return Err("it is negative");
        }
        let unit = text.trim_start_matches(|c| matches!(c, '0'..='9' | '.' | '_' | ','));
        let number = &text[..text.len() - unit.len()];
        if number.contains(',') {
            return Err("a comma could mark thousands or decimals");
        }
        if !number.contains(|c: char| c.is_ascii_digit()) || number.matches('.').count() > 1 {
            return Err("it does not start with a number");
        }
        let decimals = number.split_once('.').map_or("", |(_, decimals)| decimals);
        let scale = 10_u64.checked_pow(decimals.bytes().filter(u8::is_ascii_digit).count() as u32);
        let append = |sum: u64, digit: u8| sum.checked_mul(10)?.checked_add((digit - b'0').into());
        let digits = number
            .bytes()
            .filter(u8::is_ascii_digit)
            .try_fold(0, append);
        let (digits, scale) = digits.zip(scale).ok_or("it has too many digits")?;
        let (digits, scale) = (digits.into(), scale.into());
        Ok((Self { digits, scale }, unit.trim_start()))
    }

    fn times(&self, unit: u64) -> u128 {
        self.digits * u128::from(unit) / self.scale
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (text, bytes) in [
            ("2GiB", 2 << 30),
            (" 2 gib\n", 2 << 30),
            ("2Gi", 2 << 30),
            ("2 GB", 2_000_000_000),
            ("2\u{a0}gb", 2_000_000_000),
            ("1.5g", 3 << 29),
            (".5K", 512),
            ("2000000", 2_000_000),
            ("2_000_000 bytes", 2_000_000),
            ("0", 0),
            ("80%", 8000),
            ("12.5 %", 1250),
            ("100%", 10_000),
            (&usize::MAX.to_string(), usize::MAX),
        ] {
            assert_eq!(parse_size(text, 10_000), Ok(Some(bytes)), "{text:?}");
        }
        assert_eq!(parse_size(" None ", 10_000), Ok(None));
    }

    #[test]
    fn a_refused_size_names_its_cause() {
        for (text, cause) in [
            ("", "it does not start with a number"),
            ("lots", "it does not start with a number"),
            ("1.2.3g", "it does not start with a number"),
            ("-1", "it is negative"),
            ("1,5g", "a comma could mark thousands or decimals"),
            ("0.8", "a fraction needs a unit"),
            ("2 gigs", "the unit is unknown"),
            ("2é", "the unit is unknown"),
            ("100.1%", "it is more than 100%"),
            ("99999999 PiB", "it is too large"),
            ("18446744073709551616", "it has too many digits"),
        ] {
            let message = parse_size(text, 1).unwrap_err().to_string();
            assert_eq!(message, format!("{cause}; expected {SIZES}"), "{text:?}");
        }
    }

    #[test]
    fn times_default_to_milliseconds() {
        for (text, millis) in [("0", 0), ("250", 250), ("1.5 S", 1500), ("2min", 120_000)] {
            assert_eq!(parse_idle(text), Ok(Some(Duration::from_millis(millis))));
        }
        assert_eq!(parse_idle("Never"), Ok(None));
        assert!(parse_idle("5 GB").is_err());
    }

    #[test]
    fn switches_take_the_usual_words() {
        assert_eq!(parse_switch(" TRUE "), Ok(true));
        assert_eq!(parse_switch("Off"), Ok(false));
        assert!(parse_switch("2").is_err());
    }
}
