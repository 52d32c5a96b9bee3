"""Imports point one way: shell → validation → inference → models → support."""

import re
from pathlib import Path

import marblr

LAYERS = ["support", "models", "inference", "validation"]


def test_no_layer_imports_from_above():
    for depth, layer in enumerate(LAYERS, start=1):
        files = list((Path(marblr.__file__).parent / layer).rglob("*.py"))
        assert files
        for path in files:
            imported = re.findall(
                r"^ *(?:from|import) marblr\b\.?(\w*)", path.read_text("utf-8"), re.M
            )
            assert set(imported) <= set(LAYERS[:depth]), path
