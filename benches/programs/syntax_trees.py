"""Parse, print and compile a part of the standard library, as a linter or bundler does."""

import ast
import sysconfig
from pathlib import Path

paths = sorted(Path(sysconfig.get_path("stdlib"), "asyncio").glob("*.py"))
trees = {path.name: ast.parse(path.read_bytes()) for path in paths}
for name, tree in trees.items():
    print(name, len(ast.dump(tree)), compile(ast.unparse(tree), name, "exec").co_names)
