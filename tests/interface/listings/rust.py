"""The crate's features, and its public items with their signatures and traits, by rustdoc."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from listings import ROOT, output

# Each compiler has its own JSON format and auto traits. Another may need another `public-api`.
COMPILER = "1.95.0"

# Traits that stable Rust cannot name.
UNSTABLE = "core::marker::Freeze", "core::marker::UnsafeUnpin", "core::marker::StructuralPartialEq"


def lines(target: Path) -> Iterator[str]:
    manifest = ROOT / "tests/interface/Cargo.toml"
    output("cargo", "build", "--quiet", "--manifest-path", manifest, "--target-dir", target)
    packages = json.loads(output("cargo", "metadata", "--no-deps", "--format-version=1"))
    (package,) = (each for each in packages["packages"] if each["name"] == "ndalloc")
    always = set(items(target, ""))
    yield from always
    for feature in package["features"].keys() - {"internal", "malloc"}:
        yield f"feature {feature}"
        yield from (f"{line}  [{feature}]" for line in set(items(target, feature)) - always)
    # Their types are in our signatures, under names that do not tell one version from another.
    for dependency in package["dependencies"]:
        name = dependency["rename"] or dependency["name"]
        if name in ("allocator-api2", "ndarray", "num-complex"):
            yield f"dependency {name} {dependency['req']}"


def document(target: Path, feature: str, *options: str) -> Path:
    """Has rustdoc describe the crate in a JSON file."""
    is_current = output("rustc", "--version").split()[1] == COMPILER
    cargo = ["cargo"] if is_current else ["rustup", "run", "--install", COMPILER, "cargo"]
    file = target / "doc/ndalloc.json"
    # Each feature writes the same file, and Cargo would take another's for its own.
    file.unlink(missing_ok=True)
    output(
        *[*cargo, "rustdoc", "--quiet", "--lib", "--features", feature, "--target-dir", target],
        *["-Zunstable-options", "--output-format=json", "--", "--cap-lints=allow", *options],
        env=os.environ | {"RUSTC_BOOTSTRAP": "1"},
    )
    return file


def items(target: Path, feature: str) -> Iterator[str]:
    file = document(target, feature)
    for line in output(target / "debug/list-rust-interface", file).splitlines():
        # Lacking an auto trait is no promise, and nor is keeping private fields in a tuple.
        if " !core::" not in line and not any(trait in line for trait in UNSTABLE):
            yield re.sub(r"(pub struct \S+)\(_(, _)*\)", r"\1", line)
    yield from unlisted(json.loads(file.read_text()))


def unlisted(crate: dict[str, Any]) -> Iterator[str]:
    """What `public-api` leaves out: constants' values, and the lists that cannot grow."""

    def members(ids: list[int]) -> list[dict[str, Any]]:
        return [crate["index"][str(each)] for each in ids]

    for item in crate["index"].values():
        ((kind, inner),) = item["inner"].items()
        if kind == "constant":
            yield f"value of {item['name']}: {inner['const']['value']}"
        elif kind == "trait" and item["crate_id"] == 0:
            # A default is a function's body, or a constant's value, or a type.
            needed = [
                member["name"]
                for member in members(inner["items"])
                for details in member["inner"].values()
                if not details.get("has_body", details.get("value", details.get("type")))
            ]
            yield f"trait {item['name']} needs only: {' '.join(sorted(needed)) or 'nothing'}"
        elif "non_exhaustive" not in item["attrs"] and (ids := closed(kind, inner)) is not None:
            names = " ".join(member["name"] for member in members(ids))
            yield f"{kind} {item['name']} has only: {names or 'no fields'}"


def closed(kind: str, inner: dict[str, Any]) -> list[int] | None:
    """The variants or fields, if a user can name them all."""
    if kind == "enum":
        return inner["variants"]
    if kind != "struct":
        return None
    match inner["kind"]:
        case "unit":
            return []
        case {"tuple": fields} if None not in fields:
            return fields
        case {"plain": {"fields": fields, "has_stripped_fields": False}}:
            return fields
    return None
