"""What copies of ndalloc in one process share, though they may be of different releases.

That is the tables of the preloaded library, its small size classes, and the header of a buffer. The
types are private, so rustdoc is asked for private items, and ctypes lays them out as C does.
"""

import ctypes
import json
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from listings import output, rust

Json = dict[str, Any]

# The types that the others are reached from, by their file and name.
ROOTS = {
    "ndalloc_host_v1": ("src/process/host.rs", "Host"),
    "ndalloc_host_extras_v1": ("src/process/extras.rs", "Extras"),
    "ndalloc_buffer": ("src/array/header.rs", "Header"),
}
PRIMITIVES = {
    "bool": ctypes.c_bool,
    "u8": ctypes.c_uint8,
    "u16": ctypes.c_uint16,
    "u32": ctypes.c_uint32,
    "u64": ctypes.c_uint64,
    "usize": ctypes.c_size_t,
}
# Those of other crates that are one word, with the arguments that we give them.
WORDS = {"Atomic", "AtomicUsize", "NonNull", "Option"}

# Through the table, it asks for one byte more than the last class, and then for that block's size.
LIST_CLASSES = """
import sys
from ctypes import CDLL, CFUNCTYPE, c_bool, c_size_t, c_void_p
table = (c_void_p * 4).in_dll(CDLL(None), "ndalloc_host_v1")
allocate = CFUNCTYPE(c_void_p, c_size_t, c_size_t, c_bool)(table[0])
usable_size = CFUNCTYPE(c_size_t, c_void_p)(table[3])
size = 0
while size < int(sys.argv[1]):
    size = usable_size(allocate(size + 1, 1, False))
    assert size
    print(size)
"""


def lines(target: Path) -> Iterator[str]:
    file = rust.document(target, "malloc", "--document-private-items")
    types = Types(json.loads(file.read_text())["index"])
    for name, place in ROOTS.items():
        yield f"{name} has the type {place[1]}"
        types.lay_out(types.find(*place))
    yield from types.lines

    largest = types.find("src/class.rs", "MAX_SMALL")["inner"]["constant"]["const"]["value"]
    preloaded = os.environ | {"LD_PRELOAD": str(target.resolve() / "release/libndalloc_malloc.so")}
    sizes = output(sys.executable, "-c", LIST_CLASSES, largest.removesuffix("usize"), env=preloaded)
    yield f"ndalloc_host_v1 has only these small classes: {' '.join(sizes.split())}"
    yield from axes(target)


def axes(target: Path) -> Iterator[str]:
    """They follow the header, and are in no type."""
    library = ctypes.CDLL(target.resolve() / "release/libndalloc.so")

    def call(name: str, *arguments: object) -> int:
        function = getattr(library, f"ndalloc_buffer_{name}")
        function.restype = ctypes.c_void_p
        return function(*arguments)

    for ndim in 1, 3:
        header = call("empty", 1, ctypes.c_size_t(ndim), (ctypes.c_size_t * ndim)(*[2] * ndim))
        for part in "shape", "strides":
            offset = call(part, ctypes.c_void_p(header)) - header
            yield f"ndalloc_buffer of rank {ndim} has its {part} at {offset}"


class Types:
    """Gathers a line for each size, field and variant of the types that it is shown."""

    def __init__(self, index: Json) -> None:
        self.index = index
        self.lines: set[str] = set()
        self.seen: set[int] = set()

    def find(self, file: str, name: str) -> Json:
        (item,) = (
            each
            for each in self.index.values()
            if each["name"] == name
            and (each["span"] or {}).get("filename") == file
            and each["inner"].keys() & {"struct", "constant"}
        )
        return item

    def items(self, ids: list[int]) -> list[Json]:
        return [self.index[str(each)] for each in ids]

    def lay_out(self, item: Json) -> Any:
        """The same type in ctypes."""
        self.seen.add(item["id"])
        name, ((kind, inner),) = item["name"], item["inner"].items()
        reprs = [
            each["repr"] for each in item["attrs"] if isinstance(each, dict) and "repr" in each
        ]
        if not reprs or reprs[0]["align"] or reprs[0]["packed"]:
            raise SystemExit(f"{name} is shared, so it needs a plain repr: C, transparent or u8")
        if kind == "enum":
            laid_out = self.enum(name, self.items(inner["variants"]), reprs[0])
        else:
            shape = inner["kind"]
            fields = self.items(shape["tuple"] if "tuple" in shape else shape["plain"]["fields"])
            laid_out = record(ctypes.Structure, [self.c_type(type_of(each)) for each in fields])
            for number, field in enumerate(fields):
                offset, spelling = getattr(laid_out, f"{number}").offset, self.spell(type_of(field))
                self.lines.add(f"{name}.{field['name']} at {offset}: {spelling}")
        self.lines.add(f"{name}: {ctypes.sizeof(laid_out)} bytes")
        return laid_out

    def enum(self, name: str, variants: list[Json], repr_: Json) -> Any:
        value, payloads = -1, []
        for variant in variants:
            inner = variant["inner"]["variant"]
            value = int(inner["discriminant"]["value"]) if inner["discriminant"] else value + 1
            ids = [] if inner["kind"] == "plain" else inner["kind"]["tuple"]
            fields = list(map(type_of, self.items(ids)))
            payloads.append(record(ctypes.Structure, list(map(self.c_type, fields))))
            payload = f"({', '.join(map(self.spell, fields))})" if fields else ""
            self.lines.add(f"{name}::{variant['name']}{payload} = {value}")
        self.lines.add(f"{name} is repr({'C, ' * (repr_['kind'] == 'c')}{repr_['int']})")
        return record(ctypes.Structure, [PRIMITIVES[repr_["int"]], record(ctypes.Union, payloads)])

    def own(self, path: Json) -> Json | None:
        item = self.index.get(str(path["id"]))
        return item if item and item["crate_id"] == 0 else None

    def c_type(self, type_: Json) -> Any:
        match type_:
            case {"primitive": name}:
                return PRIMITIVES[name]
            case {"array": array}:
                return self.c_type(array["type"]) * int(array["len"])
            case {"resolved_path": path} if item := self.own(path):
                alias = item["inner"].get("type_alias")
                return self.c_type(alias["type"]) if alias else self.lay_out(item)
            case {"resolved_path": path} if path["path"].split("::")[-1] not in WORDS:
                raise SystemExit(f"the size of {path['path']} is not known")
        return ctypes.c_void_p

    def spell(self, type_: Json) -> str:
        """As in Rust, but with no aliases, paths or names of parameters."""
        match type_:
            case {"primitive": name}:
                return name
            case {"array": array}:
                return f"[{self.spell(array['type'])}; {array['len']}]"
            case {"raw_pointer": pointer} | {"borrowed_ref": pointer}:
                return (
                    f"*{'mut' if pointer['is_mutable'] else 'const'} {self.spell(pointer['type'])}"
                )
            case {"function_pointer": {"sig": sig, "header": {"abi": abi}}} if "C" in abi:
                result = f" -> {self.spell(sig['output'])}" if sig["output"] else ""
                return f"fn({', '.join(self.spell(each) for _, each in sig['inputs'])}){result}"
            case {"resolved_path": path} if item := self.own(path):
                if alias := item["inner"].get("type_alias"):
                    return self.spell(alias["type"])
                if item["id"] not in self.seen:
                    self.lay_out(item)
                return item["name"]
            case {"resolved_path": path}:
                given = path["args"]["angle_bracketed"]["args"] if path["args"] else []
                arguments = "".join(f"<{self.spell(each['type'])}>" for each in given)
                return path["path"].split("::")[-1] + arguments
        raise SystemExit(f"C has no type like {type_}")


def type_of(field: Json) -> Json:
    return field["inner"]["struct_field"]


def record(base: Any, members: list[Any]) -> Any:
    return type("Record", (base,), {"_fields_": [(f"{n}", each) for n, each in enumerate(members)]})
