"""Small projects of our own, with real package managers and packages from their registries."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from agent.sandbox.backends.docker.image import DEFAULT_IMAGE
from agent.sandbox.backends.docker.provision import provision
from agent.sandbox.spec import SandboxSpec
from agent.workspace.detection.recipe import Toolchain
from rigs.script import call, calling
from tests.harness import git, git_call, make_repository, tool_replies, write_files
from tests.support.containers import remove_with_descendants
from tests.support.fixing import BUGGY, HONEST, TESTS, doing

pytestmark = [
    pytest.mark.slow,
    pytest.mark.package_managers,
    pytest.mark.timeout(900),
    pytest.mark.usefixtures("user_home"),
]
AUTO = {"setup": "auto"}
ON_THE_HOSTS_NODE = {"setup": "auto", "sandbox": "bwrap"}
PYPROJECT = """\
[project]
name = "calc"
version = "1"
requires-python = ">=3.11"
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[dependency-groups]
dev = ["pytest"]
"""
PACKAGE = {"pyproject.toml": PYPROJECT, "src/calc.py": BUGGY, "tests/test_calc.py": TESTS}
MEND = call("edit", path="src/calc.py", old="a - b", new="a + b")


@pytest.fixture
def prepare(reply, docker, workspace):
    """Has a tool write its lock file, as the project's author did."""

    def run(files, command, **flags):
        write_files(workspace, files)
        reply("true", **{"sandbox": "docker", "setup": command, **flags})
        make_repository(workspace, {})

    return run


def is_clean(workspace):
    return git(workspace, "status", "--porcelain", "--ignored") == ""


RUNNERS = {
    "tox": {"tox.ini": "[testenv]\ndeps = pytest\ncommands = pytest"},
    "nox": {
        "noxfile.py": "import nox\n@nox.session\ndef tests(s):\n"
        "    s.install('.', 'pytest')\n    s.run('pytest')\n"
    },
}


@pytest.mark.parametrize("runner", RUNNERS)
def test_tox_and_nox_work_as_the_test_command(fix, model, workspace, runner):
    make_repository(workspace, PACKAGE | RUNNERS[runner])
    model.will(*doing(MEND))
    outcome = fix(runner, flags=AUTO)
    assert outcome.status == "fixed", outcome.error
    assert "AssertionError: -1 != 5" in str(model.requests[0].body["messages"])


@pytest.mark.parametrize(
    ("tool", "test"), [("uv", "uv run pytest"), ("poetry", "poetry run pytest")]
)
def test_a_locked_python_project_is_fixed_through_its_manager(fix, model, prepare, tool, test):
    prepare(PACKAGE, f"python3 -m pip install --user {tool} && {tool} lock")
    model.will(*doing(MEND))
    outcome = fix(test, flags=AUTO)
    assert (outcome.status, outcome.evidence) == ("fixed", "JUnit XML"), outcome.error


def test_requirements_in_a_folder_are_installed_and_leave_no_build_artefacts(
    reply, docker, workspace
):
    files = {"pyproject.toml": PYPROJECT.partition("[dep")[0], "requirements/test.txt": "six"}
    make_repository(workspace, PACKAGE | files)
    text = reply("python -c 'import six' && pytest -p no:cacheprovider", sandbox="docker", **AUTO)
    assert "1 failed, 1 passed" in text and is_clean(workspace)


EXTENSION = """\
#include <Python.h>
static PyObject *add(PyObject *m, PyObject *args) {
    long a, b;
    return PyArg_ParseTuple(args, "ll", &a, &b) ? PyLong_FromLong(a + b) : NULL;
}
static PyMethodDef methods[] = {{"add", add, METH_VARARGS}, {NULL}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", NULL, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""
COMPILED = {
    "pyproject.toml": PYPROJECT,
    "setup.py": "from setuptools import *\nsetup(ext_modules=[Extension('fast', ['src/fast.c'])])",
    "src/fast.c": EXTENSION,
    "tests/test_fast.py": "import fast\ndef test_add():\n    assert fast.add(2, 3) == 5\n",
}


@pytest.mark.parametrize(
    "setup",
    [
        "auto",
        "pip install -e . pytest",
        "python3 -m venv .venv && pip install . pytest",
        "hash uv || pip install --user uv; uv sync",
    ],
)
def test_a_python_extension_follows_its_source(fix, model, workspace, setup):
    make_repository(workspace, COMPILED)
    assert fix(flags={"setup": setup}).status == "nothing_to_fix"
    write_files(workspace, {"src/fast.c": EXTENSION.replace("a + b", "a - b")})
    model.will(*doing(call("edit", path="src/fast.c", old="a - b", new="a + b")))
    outcome = fix(flags={"setup": setup})
    assert (outcome.status, outcome.notes) == ("fixed", []), outcome.error


def test_cmake_is_installed_and_a_patch_is_compiled(fix, model, workspace):
    lists = "project(a C)\nadd_executable(a main.c)\nenable_testing()\nadd_test(a a)\n"
    make_repository(workspace, {"CMakeLists.txt": lists, "main.c": "int main() { return 1 }"})
    model.will(*doing(call("write", path="main.c", content="int main() { return 0; }")))
    outcome = fix("", flags=AUTO)
    assert (outcome.status, outcome.files) == ("fixed", {"main.c": "M"}), outcome.error


def vite_project(**fields):
    package = {"type": "module", "scripts": {"test": "vitest run"}, **fields}
    package.setdefault("devDependencies", {"vite": "6", "vitest": "3"})
    return {
        "package.json": json.dumps(package),
        "vitest.config.ts": "import { defineConfig } from 'vitest/config'\n"
        "export default defineConfig({ test: { globals: true } })",
        "calc.js": "export const add = (a, b) => a - b\n",
        "calc.test.js": "import { add } from './calc'\nit('adds', () => expect(add(2, 3)).toBe(5))",
    }


def test_vitest_works_under_the_named_pnpm_which_leaves_no_build_artefacts(
    fix, reply, model, bwrap, workspace
):
    make_repository(workspace, vite_project(packageManager="pnpm@9.15.0"))
    model.will(*doing(call("edit", path="calc.js", old="a - b", new="a + b")))
    outcome = fix("", flags=ON_THE_HOSTS_NODE)
    assert (outcome.status, outcome.test) == ("fixed", "pnpm test"), outcome.error
    text = reply("pnpm --version; pnpm test", **ON_THE_HOSTS_NODE)
    assert text.startswith("9.15.0\n") and "expected -1 to be 5" in text and is_clean(workspace)


@pytest.mark.parametrize("manager", ["yarn@1.22.22", "yarn@4.9.2"])
def test_both_kinds_of_yarn_install_what_the_tests_import(fix, model, bwrap, workspace, manager):
    package = {
        "packageManager": manager,
        "dependencies": {"ms": "2"},
        "scripts": {"test": "node a.js"},
    }
    write_files(workspace, {"package.json": json.dumps(package), "lib.js": "require('ms')('')"})
    write_files(workspace, {"a.js": "require('./lib')"})
    model.will(*doing(call("edit", path="lib.js", old="''", new="'1s'")))
    outcome = fix("", flags=ON_THE_HOSTS_NODE)
    assert (outcome.status, outcome.files) == ("fixed", {"lib.js": "M"}), outcome.error


def test_vitest_works_on_the_hosts_own_node_modules(reply, bwrap, workspace):
    write_files(workspace, vite_project())
    subprocess.run(["npm", "install", "--silent"], cwd=workspace, check=True)
    installed = os.listdir(workspace / "node_modules")
    assert "expected -1 to be 5" in reply("npm test", sandbox="bwrap")
    assert os.listdir(workspace / "node_modules") == installed


def commit(agent, model, workspace, **flags):
    """What the hook said, and whether the commit was made."""
    write_files(workspace, {"a.txt": "changed\n"})
    model.will(calling(git_call("commit -am Second")), "Done")
    agent.run(**flags)
    return tool_replies(model.requests[-1])[0], "Second" in git(workspace, "log")


HOOK_SETTINGS = {
    "pre-commit": {
        ".pre-commit-config.yaml": "repos:\n- repo: local\n  hooks:\n"
        "  - {id: a, name: the hook ran, entry: 'true', language: system}\n"
    },
    "lefthook": {
        "lefthook.yml": "pre-commit:\n  commands:\n    a:\n      run: echo the hook ran\n"
    },
}


@pytest.mark.parametrize("runner", HOOK_SETTINGS)
def test_a_hook_that_was_installed_from_elsewhere_has_its_runner(
    docker, agent, model, workspace, tmp_path, runner
):
    make_repository(workspace, {"a.txt": "", "requirements.txt": "", **HOOK_SETTINGS[runner]})
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "tools"], check=True)
    subprocess.run([tmp_path / "tools/bin/pip", "install", "--quiet", runner], check=True)
    subprocess.run([tmp_path / "tools/bin" / runner, "install"], cwd=workspace, check=True)
    shutil.rmtree(tmp_path / "tools")
    said, committed = commit(agent, model, workspace, sandbox="docker", **AUTO)
    assert "the hook ran" in said and committed


def test_huskys_hooks_find_the_projects_programs(bwrap, agent, model, workspace):
    package = {"scripts": {"prepare": "husky"}, "devDependencies": {"husky": "9", "semver": "7"}}
    files = {"package.json": json.dumps(package), ".husky/pre-commit": "semver 1.2.3-the-hook-ran"}
    make_repository(workspace, {"a.txt": "", **files})
    subprocess.run(["npm", "install", "--silent"], cwd=workspace, check=True)
    shutil.rmtree(workspace / "node_modules")
    said, committed = commit(agent, model, workspace, **ON_THE_HOSTS_NODE)
    assert "the-hook-ran" in said and committed


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_system_package_is_added_to_the_image(request, cli, model, engine):
    request.getfixturevalue(engine)
    model.will(*doing("echo '[7]' | jq '.[0]'"))
    assert cli("run", "Go", *cli.endpoint, "--sandbox", engine, "--package", "jq").code == 0
    assert tool_replies(model.requests[-1]) == ["7"]
    failed = cli("run", "Go", *cli.endpoint, "--sandbox", engine, "--package", "no-such-package")
    assert failed.code == 5 and "no-such-package" in failed.stderr and "--package" in failed.stderr


def test_further_toolchains_are_copied_in_and_unknown_packages_passed_over(
    docker, open_tools, workspace, tmp_path
):
    container = docker.create_container(
        DEFAULT_IMAGE, ["sh", "-c", "mkdir /opt/lang; cp /bin/echo /opt/lang/lang"]
    )
    docker.start(container)
    docker.wait(container)
    docker.commit(container, "kimi-agent-test", tag := os.urandom(4).hex())
    docker.remove_container(container)
    further = Toolchain(f"kimi-agent-test:{tag}", ("/opt/lang",), ("PATH=/opt/lang:$PATH",))
    wanted = {"toolchains": (Toolchain(None), further), "optional_packages": ("only-on-ubuntu",)}
    tools = open_tools("docker", **wanted)
    assert tools.shell("lang both; pytest --version").text.startswith("both\npytest ")
    tools.close()
    docker.remove_image(provision(docker, SandboxSpec(workspace, **wanted), tmp_path, print).id)
    remove_with_descendants(docker, further.image)


def test_with_no_sandbox_the_detected_set_up_makes_a_venv(fix, model, workspace):
    make_repository(workspace, {"requirements.txt": "", "calc.py": BUGGY, "test_calc.py": TESTS})
    model.will(*doing(HONEST))
    assert fix("", flags={"sandbox": "none", **AUTO}).status == "fixed"
    assert (workspace / ".venv/bin/pytest").exists()
