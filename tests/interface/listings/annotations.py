"""The annotations of the package's public names, as a type checker reads them in source and stubs.

A parameter has a line for each type that it takes, so that it can come to take more.
"""

import ast
import inspect
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from listings.python import PACKAGE, PROTOCOLS, public


def lines(_: Path) -> Iterator[str]:
    for name, value in public().items():
        kind = value if inspect.isclass(value) or inspect.isroutine(value) else type(value)
        if kind.__module__ == "builtins" and kind is not value:
            continue
        # What its own module does not define is native.
        module = PACKAGE.parent / kind.__module__.replace(".", "/")
        for each in module.with_suffix(".py"), module / "__init__.py", PACKAGE / "_native.pyi":
            if each.exists() and (found := list(Source(each).lines(name, kind.__name__))):
                yield from found
                break
        else:
            raise SystemExit(f"{name} has no annotations for a type checker to read")


@cache
def aliases() -> dict[str, ast.expr]:
    """Those of the whole package, since one file may import another's."""
    found = {}
    for file in (*PACKAGE.rglob("*.py"), *PACKAGE.rglob("*.pyi")):
        for node in ast.walk(ast.parse(file.read_text())):
            match node:
                case ast.AnnAssign(ast.Name(name), ast.Name("TypeAlias"), value):
                    found[name] = value
                case ast.Assign([ast.Name(name)], ast.Subscript(ast.Name("Literal")) as value):
                    found[name] = value
    return found


class Source(ast.NodeTransformer):
    """One file. As a transformer, it replaces aliases with what they stand for."""

    def __init__(self, file: Path) -> None:
        self.body = ast.parse(file.read_text()).body

    def lines(self, name: str, defined_as: str) -> Iterator[str]:
        for node in self.body:
            if getattr(node, "name", "") == defined_as:
                yield from self.describe(name, node)

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return self.visit(aliases()[node.id]) if node.id in aliases() else node

    def members(self, annotation: ast.expr | None) -> list[str]:
        """The types of a union, or the one type."""
        match annotation and self.visit(annotation):
            case None:
                return ["anything"]
            case ast.Constant(str(quoted)):
                return self.members(ast.parse(quoted, mode="eval").body)
            case ast.BinOp(left, ast.BitOr(), right):
                return self.members(left) + self.members(right)
            case ast.Subscript(ast.Name("Literal"), ast.Tuple(values)):
                return [f"Literal[{ast.unparse(value)}]" for value in values]
            case other:
                return [ast.unparse(other)]

    def whole(self, annotation: ast.expr | None) -> str:
        return " | ".join(sorted(self.members(annotation)))

    def describe(self, name: str, node: ast.stmt) -> Iterator[str]:
        match node:
            case ast.ClassDef():
                yield f"{name} has the type {node.name}"
                generic = (base for base in node.bases if isinstance(base, ast.Subscript))
                yield from (f"{name} is a {self.whole(base)}" for base in generic)
                for child in node.body:
                    member = getattr(child, "name", "")
                    if isinstance(child, ast.AnnAssign):
                        member = ast.unparse(child.target)
                    if member in ("__init__", "__new__"):
                        # Users do not make the objects that they only get from a call.
                        yield from self.parameters(name, child) if "(" not in name else ()
                        yield from self.attributes(name, child)
                    elif member in PROTOCOLS or not member.startswith("_"):
                        yield from self.describe(f"{name}.{member}", child)
            case ast.AnnAssign():
                yield f"{name}: {self.whole(node.annotation)}"
            case ast.FunctionDef() if "property" in map(ast.unparse, node.decorator_list):
                yield f"{name}: {self.whole(node.returns)}"
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield f"{name}() returns {self.whole(node.returns)}"
                # Nobody passes arguments to `__exit__` and its kind by hand.
                if not name.endswith("__"):
                    yield from self.parameters(name, node)

    def parameters(self, name: str, function: ast.FunctionDef) -> Iterator[str]:
        for each in ast.walk(function.args):
            if isinstance(each, ast.arg) and each.arg not in ("self", "cls"):
                for member in self.members(each.annotation):
                    yield f"{name}() takes {each.arg}: {member}"

    def attributes(self, name: str, constructor: ast.FunctionDef) -> Iterator[str]:
        """Those that take their type from a parameter, as in `self.served = served`."""
        types = {each.arg: each.annotation for each in constructor.args.args}
        for node in constructor.body:
            match node:
                case ast.Assign([ast.Attribute(ast.Name("self"), attribute)], ast.Name(given)):
                    if given in types and not attribute.startswith("_"):
                        yield f"{name}.{attribute}: {self.whole(types[given])}"
