"""Holds the public interface to its recorded listings.

A listing is a set of lines, each a promise that users can rely on. Its lines are so cut that a
compatible change only adds some, and any other removes one.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from listings import annotations, c, environment, python, rust, shared

RECORDED = Path(__file__).parent / "recorded"

BROKEN = """\
These were removed or changed, which breaks programs that use them. Put them back as they were, and
add the new form beside them."""
ADDED = """\
These are new. What is public must work in every later release, so make them private unless users
need them. If they do, run tests/interface/record and commit the result."""


def check(listings: Mapping[Path, set[str]], *, record: bool) -> str:
    """Return what is wrong, or ''. With `record`, additions are written if nothing was removed."""
    removed, added = [], []
    for file, lines in listings.items():
        recorded = set(file.read_text().splitlines()) if file.exists() else set()
        removed += [f"  - {file.stem}: {line}" for line in sorted(recorded - lines)]
        added += [f"  + {file.stem}: {line}" for line in sorted(lines - recorded)]
    if record and not removed:
        for file, lines in listings.items():
            file.write_text("".join(f"{line}\n" for line in sorted(lines)))
        print("\n".join(added) or "nothing is new")
        return ""
    parts = (BROKEN, removed), (ADDED, added)
    return "\n\n".join("\n".join([advice, *lines]) for advice, lines in parts if lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="record additions")
    parser.add_argument("target", type=Path, help="Cargo's directory, with a release build")
    options = parser.parse_args()
    listings = {
        RECORDED / f"{part.__name__.rpartition('.')[2]}.txt": set(part.lines(options.target))
        for part in (rust, c, shared, python, annotations, environment)
    }
    sys.exit(check(listings, record=options.record) or None)


if __name__ == "__main__":
    main()
