//! Finds variables that are meant for us but misspelt.

use crate::os;

const PREFIX: &str = "NDALLOC_";

/// The variables of all our libraries, without the prefix. Each library accepts them all, because
/// child processes inherit them.
const KNOWN: [&str; 10] = [
    "LIMIT",
    "CACHE_LIMIT",
    "IDLE_MS",
    "HELPER_THREAD",
    "HUGE_PAGES",
    "CHECK",
    "PROFILE",
    "PROFILE_INTERVAL",
    "INSTALL",
    "SMALL_ARRAYS",
];

/// Only this many letters of a name are compared. Every known name is shorter.
const LONGEST: usize = 32;

/// Warns of each `NDALLOC_*` variable that is not a setting.
pub(super) fn warn_of_unknown() {
    os::find_variable(|name, _| {
        if let Some(nearest) = correction(name) {
            let name = name[..name.len().min(2 * LONGEST)].escape_ascii();
            os::warn(format_args!(
                "ignoring {name}: there is no such setting; the nearest is {PREFIX}{nearest}"
            ));
        }
        None::<()>
    });
}

/// The known name that is nearest to `name`. `None` if `name` is right, or not meant for us.
fn correction(name: &[u8]) -> Option<&'static str> {
    let (prefix, rest) = name.split_at_checked(PREFIX.len())?;
    let is_right =
        prefix == PREFIX.as_bytes() && KNOWN.iter().any(|known| known.as_bytes() == rest);
    if is_right || !prefix.eq_ignore_ascii_case(PREFIX.as_bytes()) {
        return None;
    }
    // Score the common letters as a share of each name, so that a missing or extra word costs
    // little.
    let likeness = |known: &&str| {
        let common = 1000 * common_letters(rest, known.as_bytes());
        common / known.len() + common / rest.len().max(1)
    };
    KNOWN.into_iter().rev().max_by_key(likeness)
}

/// The length of the longest common subsequence, whatever the case of `given`.
fn common_letters(given: &[u8], known: &[u8]) -> usize {
    let mut row = [0; LONGEST];
    for letter in given.iter().take(LONGEST) {
        let (mut diagonal, mut left) = (0, 0);
        for (above, wanted) in row.iter_mut().zip(known) {
            let matched = diagonal + usize::from(letter.eq_ignore_ascii_case(wanted));
            left = left.max(*above).max(matched);
            diagonal = std::mem::replace(above, left);
        }
    }
    row.into_iter().max().unwrap_or(0)
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_misspelt_name_finds_the_nearest() {
        for (name, nearest) in [
            ("NDALLOC_LIMT", "LIMIT"),
            ("NDALLOC_MEMORY_LIMIT", "LIMIT"),
            ("ndalloc_limit", "LIMIT"),
            ("NDALLOC_CACHE", "CACHE_LIMIT"),
            ("NDALLOC_CACHELIMIT", "CACHE_LIMIT"),
            ("NDALLOC_IDLE", "IDLE_MS"),
            ("NDALLOC_HELPER", "HELPER_THREAD"),
            ("NDALLOC_BACKGROUND_THREAD", "HELPER_THREAD"),
            ("NDALLOC_HUGEPAGE", "HUGE_PAGES"),
            ("NDALLOC_CHEKC", "CHECK"),
            ("NDALLOC_INSTAL", "INSTALL"),
            ("NDALLOC_", "LIMIT"),
        ] {
            assert_eq!(correction(name.as_bytes()), Some(nearest), "{name}");
        }
        assert_eq!(correction(b"PATH"), None);
        assert_eq!(correction(b"NDALLOCATOR_LIMIT"), None);
    }

    #[test]
    fn every_variable_in_the_manual_is_known() {
        let manual = std::fs::read_to_string("docs/settings.md").unwrap();
        let names: Vec<&str> = (manual.lines())
            .filter_map(|line| line.strip_prefix("| `")?.split('`').next())
            .filter(|name| name.starts_with("NDALLOC_"))
            .collect();
        assert!(!names.is_empty());
        for name in names {
            assert_eq!(correction(name.as_bytes()), None, "{name}");
        }
    }
}
