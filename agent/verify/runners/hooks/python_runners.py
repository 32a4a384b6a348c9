"""Hooks pytest, unittest, Django and tox. Every Python of a test run loads it as sitecustomize."""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False  # Importing `typing` would slow every start.
if TYPE_CHECKING:
    from typing import Any

_REPORTS, _GO_ON = "KIMI_AGENT_REPORTS", "KIMI_AGENT_GO_ON"
_HERE = os.path.dirname(__file__)


def _start_report(runner: str) -> str:
    path = f"{os.environ.pop(_REPORTS)}/{int(time.time() * 1000)}-{os.getpid()}.{runner}"
    open(path, "w").close()
    return path


class _PytestPlugin:
    """Keeps the JUnit report of each run, and has it go on after a failure."""

    report = ""

    def pytest_sessionstart(self, session: Any) -> None:
        config = session.config
        has_report = getattr(config.option, "xmlpath", None) and not hasattr(config, "workerinput")
        if has_report and _REPORTS in os.environ and not config.option.collectonly:
            path = os.path.expanduser(os.path.expandvars(config.option.xmlpath))
            self.written, self.report = os.path.abspath(path), _start_report("pytest")
            config.option.maxfail = 0

    def pytest_sessionfinish(self, session: Any) -> None:
        if self.report and _GO_ON in os.environ:
            session.exitstatus = 0

    def pytest_unconfigure(self) -> None:
        import shutil

        if self.report:
            os.environ[_REPORTS] = os.path.dirname(self.report)
        if self.report and os.path.isfile(self.written):
            shutil.copyfile(self.written, self.report)


def _hook_pytest(module: Any) -> None:
    get_config = module.get_config

    def with_plugin(*arguments: Any, **options: Any) -> Any:
        config = get_config(*arguments, **options)
        config.pluginmanager.register(_PytestPlugin())
        return config

    module.get_config = with_plugin


def _unittest_rows(result: Any, passed: list[str]) -> list[tuple[str, str, str]]:
    others: dict[str, tuple[str, str]] = {}
    for test, reason in result.skipped:
        if not hasattr(test, "test_case") or test.test_case.id() not in passed:
            others[getattr(test, "test_case", test).id()] = ("skipped", str(reason))
    for test, *_ in result.expectedFailures:
        others[test.id()] = ("skipped", "expected failure")
    failed = [entry[0] for entry in (*result.failures, *result.errors)]
    for test in (*failed, *result.unexpectedSuccesses):
        name = getattr(test, "test_case", test).id()  # A subtest counts as its test.
        if "._FailedTest." in name:
            others[name.partition("._FailedTest.")[2]] = ("unloadable", "")
        elif type(test).__name__ == "_ErrorHolder":  # Such as "setUpClass (module.Class)".
            others[name.partition("(")[2].rstrip(")")] = ("unloadable", "")
        else:
            others[name] = ("failed", "")
    return [(name, "passed", "") for name in passed] + [(n, *its) for n, its in others.items()]


def _hook_unittest(module: Any) -> None:
    run = module.TextTestRunner.run

    def reporting(runner: Any, suite: Any) -> Any:
        import json

        if _REPORTS not in os.environ:
            return run(runner, suite)
        report = _start_report("django" if "django.test.runner" in sys.modules else "unittest")
        result, passed = runner._makeResult(), []
        add_success = result.addSuccess

        def note_success(test: Any) -> None:
            passed.append(test.id())
            add_success(test)

        result.addSuccess, runner.failfast = note_success, False
        runner._makeResult = lambda: result
        try:
            run(runner, suite)
        finally:
            del runner._makeResult
            os.environ[_REPORTS] = os.path.dirname(report)
        with open(report, "w") as file:
            json.dump(_unittest_rows(result, passed), file)
        if _GO_ON in os.environ:
            result.failures, result.errors, result.unexpectedSuccesses = [], [], []
        return result

    module.TextTestRunner.run = reporting


def _hook_tox(module: Any) -> None:
    """tox gives its commands only the variables that a project lists."""
    listed = module.ToxEnv.environment_variables.fget

    def with_hooks(environment: Any) -> Any:
        variables = listed(environment)
        for name in (_REPORTS, _GO_ON):
            if name in os.environ:
                variables[name] = os.environ[name]
        path, options = variables.get("PYTHONPATH", ""), variables.get("PYTEST_ADDOPTS", "")
        if _HERE not in path:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, [_HERE, path]))
        if "--junitxml" not in options:
            variables["PYTEST_ADDOPTS"] = f"{os.environ.get('KIMI_AGENT_JUNIT', '')} {options}"
        return variables

    module.ToxEnv.environment_variables = property(with_hooks)


class _ImportWatcher:
    """Applies each hook when its runner is imported, so that other programs pay nothing."""

    def __init__(self) -> None:
        self.hooks = {
            "_pytest.config": _hook_pytest,
            "unittest.runner": _hook_unittest,
            "tox.tox_env.api": _hook_tox,
        }

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.hooks:
            return None
        from importlib.util import find_spec

        hook = self.hooks.pop(name)
        spec: Any = find_spec(name)
        if spec and not isinstance(spec.loader, type) and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_hook(module: Any) -> None:
                execute(module)
                if module.__name__ == name:
                    hook(module)

            spec.loader.exec_module = execute_and_hook
        return spec


def _note_a_runners_start() -> None:
    """The project's code may end a runner before it has a report, as in conftest.py."""
    words = [os.path.basename(word) for word in getattr(sys, "orig_argv", [])[1:4]]
    first, second, *_ = [*(word for word in words if word != "-m"), "", ""]
    is_django = first in ("manage.py", "django", "django-admin") and second == "test"
    is_pytest = first == "pytest" and "--junitxml" in os.environ.get("PYTEST_ADDOPTS", "")
    if (is_django or is_pytest or first == "unittest") and second not in ("--version", "--help"):
        try:
            open(f"{os.environ[_REPORTS]}/python.started", "w").close()
        except OSError as error:
            print(f"The tests cannot be reported: {error}", file=sys.stderr)


def _load_the_hidden_sitecustomize() -> None:
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("sitecustomize", [entry for entry in sys.path if entry != _HERE])
    if spec and spec.loader:
        from importlib.util import module_from_spec

        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    if _REPORTS in os.environ:
        sys.meta_path.insert(0, _ImportWatcher())
        _note_a_runners_start()
    _load_the_hidden_sitecustomize()
