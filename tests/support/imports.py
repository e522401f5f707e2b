"""What the package's files import, read without running them."""

import ast

from support.running import ROOT

PACKAGE = ROOT / "src" / "inspect_mrcr"


def imports_of(path):
    """Each module's name, as a list of its parts."""
    nodes = list(ast.walk(ast.parse(path.read_bytes())))
    names = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    names += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    return [name.split(".") for name in names]


def files_reached_from(name):
    reached, waiting = set(), [PACKAGE / name]
    while waiting:
        path = waiting.pop()
        if path not in reached:
            reached.add(path)
            places = [PACKAGE.joinpath(*parts[1:]) for parts in imports_of(path) if parts[0] == "inspect_mrcr"]
            waiting += [place / "__init__.py" if place.is_dir() else place.with_suffix(".py") for place in places]
    return reached
