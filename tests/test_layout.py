"""The tests mirror the source, and share code only through support modules."""

import ast
import re
from collections import Counter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
TESTS = ROOT / "tests"
BESIDE_THE_MIRROR = {"faults", "integrations", "promises", "serving", "support"}


def packages_in(folder):
    return {path.parent.name for path in folder.glob("*/__init__.py")}


def imported_tests(source):
    """The test modules and conftests that this source imports."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{'.' * node.level}{node.module or ''}.{each.name}" for each in node.names]
    return [
        name
        for name in names
        if name.startswith(("tests.", "."))
        and any(part == "conftest" or part.startswith("test_") for part in name.split("."))
    ]


def test_each_folder_of_the_source_has_one_of_tests():
    assert packages_in(TESTS) - BESIDE_THE_MIRROR == packages_in(ROOT / "agent")


def test_nothing_imports_a_test_file_or_a_conftest():
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for path in TESTS.rglob("*.py")
        for name in imported_tests(path.read_bytes())
    ]
    assert found == [], "Move what they share into a module of tests/support."


@pytest.mark.parametrize(
    "line",
    [
        "from tests.tools.test_edit import edited",
        "from tests.mcp import conftest",
        "from . import test_edit",
        "def late():\n    import tests.conftest",
    ],
)
def test_such_an_import_is_noticed(line):
    assert imported_tests(line)


def test_no_two_classes_of_the_product_share_a_name():
    paths = [*(ROOT / "agent").rglob("*.py"), *(ROOT / "serving").rglob("*.py")]
    names = Counter(
        name for p in paths for name in re.findall(rb"(?m)^class (\w+)", p.read_bytes())
    )
    assert [name for name, count in names.items() if count > 1] == []
