"""The libraries' symbols, and the headers' prototypes, layouts and constants, by libclang."""

import re
import sysconfig
from collections.abc import Iterator
from pathlib import Path

import ndalloc
from clang.cindex import (
    AccessSpecifier,
    Cursor,
    CursorKind,
    Diagnostic,
    Index,
    TranslationUnit,
)

from listings import LIBRARIES, ROOT, output

# The library makes these, or is told their size, so they can gain fields at the end.
GROWING = {
    "ndalloc_allocation",
    "ndalloc_hook_functions",
    "ndalloc_profile_totals",
    "ndalloc_stats",
    "ndalloc_table_",
}

# What these declare shows in the lines of the things that use it.
SILENT = CursorKind.CXX_ACCESS_SPEC_DECL, CursorKind.STRUCT_DECL, CursorKind.TEMPLATE_TYPE_PARAMETER


def lines(target: Path) -> Iterator[str]:
    for library in LIBRARIES:
        file = target / "release" / library
        symbols = output("nm", "--dynamic", "--defined-only", "--format=just-symbols", file)
        yield from (f"{library} exports {symbol}" for symbol in symbols.split())
    in_package = [*Path(ndalloc.get_include()).iterdir()]
    yield from (f"get_include() has {header.name}" for header in in_package)
    # The package has copies of some.
    headers = {header.name: header for header in (*in_package, *(ROOT / "ffi/c/include").iterdir())}
    for name, header in headers.items():
        yield from (f"{name}: {line}" for line in declarations(header))


def declarations(header: Path) -> Iterator[str]:
    language = "c++" if header.suffix == ".hpp" else "c"
    # libclang comes with no headers of its own, such as stddef.h.
    builtin = output("cc", "-print-file-name=include").strip()
    unit = Index.create().parse(
        header,
        ["-x", language, "-isystem", builtin, "-isystem", sysconfig.get_path("include")],
        options=TranslationUnit.PARSE_DETAILED_PROCESSING_RECORD,
    )
    if errors := [each for each in unit.diagnostics if each.severity >= Diagnostic.Error]:
        raise SystemExit("\n".join(map(str, errors)))
    for cursor in unit.cursor.get_children():
        if cursor.location.file and cursor.location.file.name == str(header):
            yield from describe(cursor, "")
    # Extensions that are already built ask the package for this name.
    for capsule in re.findall(r'PyCapsule_Import\("(.*?)"', header.read_text()):
        yield f"capsule {capsule}"


def describe(cursor: Cursor, scope: str) -> Iterator[str]:
    name = scope + cursor.spelling
    match cursor.kind:
        case _ if cursor.access_specifier == AccessSpecifier.PRIVATE:
            pass
        case CursorKind.MACRO_DEFINITION if name == "NDALLOC_ABI_VERSION":
            yield f"#define {name}"
        case CursorKind.MACRO_DEFINITION:
            yield f"#define {' '.join(token.spelling for token in cursor.get_tokens())}"
        case CursorKind.ENUM_DECL:
            yield from (f"{each.spelling} = {each.enum_value}" for each in cursor.get_children())
        case CursorKind.STRUCT_DECL if cursor.is_definition():
            if name not in GROWING:
                yield f"struct {name}: {cursor.type.get_size()} bytes"
            yield from fields(cursor, f"struct {name}", 0)
        case CursorKind.TYPEDEF_DECL | CursorKind.TYPE_ALIAS_DECL:
            yield f"typedef {name}: {cursor.underlying_typedef_type.spelling}"
        case CursorKind.NAMESPACE | CursorKind.CLASS_TEMPLATE | CursorKind.CLASS_DECL:
            for child in cursor.get_children():
                yield from describe(child, f"{scope}{cursor.displayname}::")
        case kind if kind in SILENT:
            pass
        case kind if kind.is_declaration():
            yield f"{name}: {cursor.type.spelling}"


def fields(record: Cursor, scope: str, start: int) -> Iterator[str]:
    for field in record.type.get_fields():
        name, offset = f"{scope}.{field.spelling}", start + field.get_field_offsetof() // 8
        inner = field.type.get_declaration()
        if inner.kind == CursorKind.STRUCT_DECL and inner.is_anonymous():
            yield from fields(inner, name, offset)
        else:
            yield f"{name} at {offset}: {field.type.spelling}"
