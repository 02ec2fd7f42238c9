"""Parse a part of the standard library, and count the kinds of its nodes."""

import ast
import sysconfig
from collections import Counter
from pathlib import Path

paths = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-h]*.py"))
trees = [ast.parse(path.read_bytes()) for path in paths]
print(Counter(type(node).__name__ for tree in trees for node in ast.walk(tree)).most_common(5))
