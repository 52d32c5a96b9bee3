"""Imports point one way, and form no cycle. Those inside functions and for typing count too."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import marblr

ROOT = Path(marblr.__file__).parent
LAYERS = "support models inference validation files revision plots reports tools cli".split()  # noqa: SIM905


def imports():
    """Pairs of importer and imported, each as its path below the package."""
    for path in ROOT.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(name.name.startswith("marblr") for name in node.names), path
            if isinstance(node, ast.ImportFrom):
                assert node.level == 0, path  # the compiled cache follows absolute imports only
                package, *module = node.module.split(".")
                for name in node.names if package == "marblr" else ():
                    yield path.relative_to(ROOT).with_suffix("").parts, (*module, name.name)


def test_no_layer_imports_from_above():
    assert {path.parent.name for path in ROOT.glob("*/__init__.py")} == set(LAYERS)
    for importer, imported in imports():
        if importer[0] in LAYERS:
            assert LAYERS.index(imported[0]) <= LAYERS.index(importer[0]), (importer, imported)


def test_the_files_and_folders_of_each_folder_form_no_cycle():
    needs = defaultdict(set)
    for importer, imported in imports():
        depth = next(
            k for k, (a, b) in enumerate(zip(importer, imported, strict=False), 1) if a != b
        )
        needs[importer[:depth]].add(imported[:depth])
    assert len(needs) > 100
    TopologicalSorter(needs).prepare()
