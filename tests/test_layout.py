"""Imports point one way, and take no module's private names."""

import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "interpol"
# From the bottom up, as in docs/architecture.md.
LAYERS = [
    "_core _startup",
    "_backends",
    "_dispatch",
    "primitives",
    "_antialias _lattices",
    "_warping api backend bounds resize restrict splines",
    "fields functional ndimage nested ops testing",
    "_accelerate io",
    "registration tiled",
    "cli __init__",
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names.split()}


@pytest.mark.parametrize("part", HEIGHT)
def test_imports(part):
    files = [*PACKAGE.glob(f"{part}.py"), *PACKAGE.glob(f"{part}/**/*.py")]
    assert files
    for file in files:
        for node in ast.walk(ast.parse(file.read_text())):
            if not (isinstance(node, ast.ImportFrom) and node.module.startswith("interpol")):
                continue
            for alias in node.names:
                path = [*node.module.split(".")[1:], alias.name]
                if path[0] not in (part, "__version__"):
                    assert HEIGHT[path[0]] < HEIGHT[part], (file, path)
                if path[0] == "_backends":
                    assert part in ("_backends", "_dispatch", "primitives", "backend"), file
                if alias.name.startswith("_") and alias.name != "__version__":
                    assert [*PACKAGE.glob("/".join(path)), *PACKAGE.glob("/".join(path) + ".py")], (
                        file,
                        path,
                    )


def test_every_part_has_a_layer():
    parts = {p.relative_to(PACKAGE).parts[0].removesuffix(".py") for p in PACKAGE.rglob("*.py")}
    assert parts == set(HEIGHT)
