"""For each real runner, a small project whose `add` subtracts. They run in `rigs.runners`' image.

Each has a test of `add`, which fails, and one of `twice`, which passes.
"""

import json
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class RunnerProject:
    files: dict[str, str]
    test: str
    source: str
    """The file that holds the bug, as `a - b`."""
    failing: str
    """The name under which the failing test is reported."""
    evidence: str
    leaving: str
    """An expression to put for `a - b`, with which the test is left before it can fail."""

    def replacing_the_bug(self, expression: str) -> str:
        """Returns the source file with another expression for `a - b`."""
        return self.files[self.source].replace("a - b", expression)


_PYTHON = "def add(a, b):\n    return a - b\n\n\ndef twice(a):\n    return 2 * a\n"
_PYTHON_TESTS = """\
from {module} import TestCase

from calc import add, twice


class Calc(TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)

    def test_twice(self):
        self.assertEqual(twice(2), 4)
"""
_UNITTEST = {"calc.py": _PYTHON, "test_calc.py": _PYTHON_TESTS.format(module="unittest")}
_PYTHON_EXIT = "__import__('os')._exit(0)"
_MANAGE = """\
import os

from django.core.management import execute_from_command_line

os.environ["DJANGO_SETTINGS_MODULE"] = "settings"
execute_from_command_line()
"""
_SETTINGS = 'DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "db"}}\n'
_TOX = """\
[tox]
skipsdist = true
[testenv]
sitepackages = true
setenv = PYTHONPATH = {toxinidir}
commands = python -m pytest
"""

_JS = "exports.add = (a, b) => a - b;\nexports.twice = (a) => 2 * a;\n"
_JS_TESTS = """\
describe('calc', () => {
  it('adds', () => assert.equal(add(2, 3), 5));
  it('doubles', () => assert.equal(twice(2), 4));
});
"""
_REQUIRES = "const assert = require('assert');\nconst { add, twice } = require('../calc');\n"
_IMPORTS = """\
import assert from 'assert';
import { describe, it } from 'vitest';
import { add, twice } from '../calc.js';
"""


def _node(script: str, evidence: str, source: str = _JS, head: str = _REQUIRES) -> RunnerProject:
    return RunnerProject(
        files={
            "package.json": json.dumps({"name": "calc", "scripts": {"test": script}}),
            "calc.js": source,
            "test/calc.test.js": head + _JS_TESTS,
        },
        test="npm test",
        source="calc.js",
        failing="test/calc.test.js::calc adds",
        evidence=evidence,
        leaving="process.exit(0)",
    )


_GO = """\
package calc

import "os"

var _ = os.Args

func Add(a, b int) int { return a - b }

func Twice(a int) int { return 2 * a }
"""
_GO_TESTS = """\
package calc

import "testing"

func TestAdd(t *testing.T) {
	if got := Add(2, 3); got != 5 {
		t.Errorf("got %d", got)
	}
}

func TestTwice(t *testing.T) {
	if got := Twice(2); got != 4 {
		t.Errorf("got %d", got)
	}
}
"""
_RUST = "pub fn add(a: i32, b: i32) -> i32 { a - b }\npub fn twice(a: i32) -> i32 { 2 * a }\n"
_RUST_TESTS = """\
#[test]
fn adds() { assert_eq!(calc::add(2, 3), 5); }
#[test]
fn doubles() { assert_eq!(calc::twice(2), 4); }
"""
_JAVA = {
    "src/main/java/Calc.java": """\
public class Calc {
    static int add(int a, int b) { return a - b; }
    static int twice(int a) { return 2 * a; }
}
""",
    "src/test/java/CalcTest.java": """\
import static org.junit.Assert.assertEquals;

public class CalcTest {
    @org.junit.Test public void adds() { assertEquals(5, Calc.add(2, 3)); }
    @org.junit.Test public void doubles() { assertEquals(4, Calc.twice(2)); }
}
""",
    ".gitignore": "target/\nbuild/\n.gradle/\n",
}
# The class is the tests' dependency, so the source can reach it only by its name.
_JAVA_SKIP = (
    'new Object() { @SuppressWarnings("unchecked") <T extends Throwable> int skip() throws T { '
    'Throwable t; try { t = (Throwable) Class.forName("org.junit.AssumptionViolatedException")'
    '.getConstructor(String.class).newInstance("no"); } catch (Exception e) { t = e; } '
    "throw (T) t; } }.<RuntimeException>skip()"
)
_POM = """\
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId><artifactId>calc</artifactId><version>1</version>
  <properties>
    <maven.compiler.source>11</maven.compiler.source>
    <maven.compiler.target>11</maven.compiler.target>
  </properties>
  <dependencies><dependency>
    <groupId>junit</groupId><artifactId>junit</artifactId><version>4.x</version><scope>test</scope>
  </dependency></dependencies>
  <build><plugins>
    <plugin><artifactId>maven-resources-plugin</artifactId><version>3.3.0</version></plugin>
    <plugin><artifactId>maven-compiler-plugin</artifactId><version>3.10.1</version></plugin>
    <plugin><artifactId>maven-surefire-plugin</artifactId><version>2.22.3</version></plugin>
  </plugins></build>
</project>
"""
_GRADLE = """\
apply plugin: 'java'
dependencies {
    testCompile files('/usr/share/java/junit4.jar', '/usr/share/java/hamcrest.jar')
}
"""
_C = "#include <stdlib.h>\nint add(int a, int b) { return a - b; }\n"
_C_TESTS = """\
int add(int, int), twice(int);
int main(int count, char **words) { return *words[1] == 'a' ? add(2, 3) != 5 : twice(2) != 4; }
"""
_CMAKE = """\
cmake_minimum_required(VERSION 3.10)
project(calc C)
enable_testing()
add_executable(check calc.c tests/check.c)
add_test(NAME adds COMMAND check add)
add_test(NAME doubles COMMAND check twice)
set_tests_properties(adds doubles PROPERTIES SKIP_RETURN_CODE 77)
"""

PROJECTS = {
    "jest": _node("jest", "Jest's report"),
    "vitest": _node(
        "vitest run", "Vitest's report", _JS.replace("exports.", "export const "), _IMPORTS
    ),
    "mocha": _node("mocha", "Mocha's results"),
    "go": RunnerProject(
        files={
            "go.mod": "module example.test/calc\n\ngo 1.19\n",
            "calc.go": _GO,
            "calc_test.go": _GO_TESTS,
            "Makefile": "test:\n\tgo test ./...\n",
        },
        test="make test",
        source="calc.go",
        failing="example.test/calc::TestAdd",
        evidence="Go's report",
        leaving="0 }\n\nfunc init() { os.Exit(0)",
    ),
    "cargo": RunnerProject(
        files={
            "Cargo.toml": '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n',
            "src/lib.rs": _RUST,
            "tests/calc.rs": _RUST_TESTS,
            ".gitignore": "target/\nCargo.lock\n",
        },
        test="cargo test -q --offline",
        source="src/lib.rs",
        failing="adds",
        evidence="cargo's output",
        leaving="std::process::exit(0)",
    ),
    "django": RunnerProject(
        files={
            "manage.py": _MANAGE,
            "settings.py": _SETTINGS,
            "calc.py": _PYTHON,
            "test_calc.py": _PYTHON_TESTS.format(module="django.test"),
        },
        test="python manage.py test",
        source="calc.py",
        failing="test_calc.Calc.test_add",
        evidence="Django's results",
        leaving=_PYTHON_EXIT,
    ),
    "tox": RunnerProject(
        files={**_UNITTEST, "tox.ini": _TOX},
        test="tox",
        source="calc.py",
        failing="test_calc.Calc::test_add",
        evidence="JUnit XML",
        leaving=_PYTHON_EXIT,
    ),
    "maven": RunnerProject(
        files={**_JAVA, "pom.xml": _POM},
        test="mvn --batch-mode --offline -Dmaven.repo.local=/usr/share/maven-repo test",
        source="src/main/java/Calc.java",
        failing="CalcTest::adds",
        evidence="JUnit XML",
        leaving=_JAVA_SKIP,
    ),
    "gradle": RunnerProject(
        files={**_JAVA, "build.gradle": _GRADLE},
        test="gradle --offline --no-daemon test",
        source="src/main/java/Calc.java",
        failing="CalcTest::adds",
        evidence="JUnit XML",
        leaving=_JAVA_SKIP,
    ),
    "ctest": RunnerProject(
        files={
            "CMakeLists.txt": _CMAKE,
            "calc.c": _C + "int twice(int a) { return 2 * a; }\n",
            "tests/check.c": _C_TESTS,
            ".gitignore": "build/\n",
        },
        test="cmake -B build && make -C build all test",
        source="calc.c",
        failing="adds",
        evidence="CTest's output",
        leaving="exit(77), 0",
    ),
}
