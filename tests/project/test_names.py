"""A class's name means one thing in the whole package."""

import ast
from collections import defaultdict

from paths import ROOT

LAYERS = "features", "models", "inference"


def test_no_class_shares_its_name_with_another_definition():
    homes, classes = defaultdict(set), set()
    for path in {p.resolve() for top in ("pgmm", *LAYERS) for p in (ROOT / top).rglob("*.py")}:
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ClassDef):
                classes.add(node.name)
                homes[node.name].add(path)
            elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                homes[node.targets[0].id].add(path)
    assert len(classes) > 150
    assert {name: homes[name] for name in classes if len(homes[name]) > 1} == {}
