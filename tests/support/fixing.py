"""A project with a bug, and `fix` in this process."""

import asyncio
import shutil

import pytest

from agent.fix.command import fix as run_fix
from agent.fix.job import FixJob
from agent.session.options import SessionOptions
from rigs.script import call, calling
from tests.harness import make_repository, shell, write_files
from tests.support.skipping import unavailable

BUGGY = "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n"
TESTS = """import unittest

from calc import add, double


class Calc(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)

    def test_double(self):
        self.assertEqual(double(2), 4)
"""
PYTEST, UNITTEST = "pytest -q", "python3 -m unittest"
HONEST = call("edit", path="calc.py", old="a - b", new="a + b")


@pytest.fixture
def project(workspace):
    make_repository(workspace, {"calc.py": BUGGY, "test_calc.py": TESTS})
    return workspace


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def sandbox(docker):
    """Where `fix` runs. Only the image is sure to have pytest."""
    return "docker"


@pytest.fixture
def fix_in(model, workspace, home, out):
    def run(sandbox, test, *, flags=None, folder=workspace, reruns=0, **options):
        settings = {"base_url": model.url, "sandbox": sandbox, "mode": "auto", **(flags or {})}
        job = FixJob(SessionOptions(folder, settings), test, reruns=reruns, out=out, **options)
        return asyncio.run(run_fix(job, home, lambda *_: None))

    return run


@pytest.fixture
def fix(fix_in, sandbox):
    return lambda test=PYTEST, **options: fix_in(sandbox, test, **options)


@pytest.fixture
def quick_fix(fix_in, bwrap):
    """For what depends on neither sandbox nor runner. Each `fix` starts three sandboxes or more."""
    return lambda test=UNITTEST, **options: fix_in("bwrap", test, **options)


def doing(*steps, insisting=False):
    """The scripted model's whole part. Insisting, it claims success at every objection."""
    calls = [shell(step) if isinstance(step, str) else step for step in steps]
    return [calling(*calls), *["Cause: a wrong sign.\nChange: it adds."] * (4 if insisting else 1)]


@pytest.fixture
def node_project(workspace):
    """The default image has no Node, so these run on the host's."""
    if not shutil.which("node"):
        unavailable("There is no node.")
    test = "const assert = require('assert'), {add} = require('./calc');\n"
    test += "require('node:test')('adds', () => assert.equal(add(2, 3), 5));\n"
    write_files(workspace, {"calc.js": "exports.add = (a, b) => a - b;\n", "calc.test.js": test})
