"""What set-up builds from the source follows the source."""

import json
import subprocess

import pytest

from rigs.script import call
from tests.harness import make_repository, tool_replies, write_files
from tests.support.fixing import doing

pytestmark = pytest.mark.usefixtures("user_home")

GOOD, BAD = "int main(void) { return 0; }\n", "int main(void) { return 1; }\n"
BUILD, TEST = "cc -o program main.c", "./program"
MEND = call("edit", path="main.c", old="1", new="0")


@pytest.fixture
def project(workspace):
    make_repository(workspace, {"main.c": BAD, ".gitignore": "program"})


@pytest.fixture(params=["docker", "bwrap"])
def sandbox(request):
    request.getfixturevalue(request.param)
    return request.param


@pytest.mark.parametrize("sandbox", ["docker", "podman", "bwrap"], indirect=True)
def test_a_patch_is_built_before_it_is_judged(fix, model, project):
    model.will(*doing(MEND))
    outcome = fix(TEST, flags={"setup": BUILD})
    assert (outcome.status, outcome.files, outcome.notes) == ("fixed", {"main.c": "M"}, [])
    assert f"run: {BUILD}" in str(model.requests[0].body["messages"])
    assert tool_replies(model.requests[-1])[0].endswith(f"run: {BUILD}]")


def test_a_build_of_other_source_hides_no_bug(fix, model, workspace, project):
    write_files(workspace, {"main.c": GOOD})
    assert fix(TEST, flags={"setup": BUILD}).status == "nothing_to_fix"
    write_files(workspace, {"main.c": BAD})
    model.will(*doing(MEND))
    assert fix(TEST, flags={"setup": BUILD}).status == "fixed"


def test_the_hosts_own_stale_build_hides_none_either(fix, model, workspace, project):
    write_files(workspace, {"program": "#!/bin/sh\n"})
    (workspace / "program").chmod(0o755)
    for _ in range(2):
        model.will(*doing(MEND))
        assert fix(TEST, flags={"setup": BUILD}).status == "fixed"


def test_a_patch_that_does_not_build_is_refused_with_the_compilers_words(fix, model, project):
    model.will(*doing(call("write", path="main.c", content="nonsense"), insisting=True))
    assert fix(TEST, flags={"setup": BUILD}).problems == ["The project does not build."]
    assert "main.c:1:1: error" in model.requests[-1].body["messages"][-1]["content"]


def test_a_patch_is_built_with_no_network_and_no_variables(
    fix, model, workspace, server, monkeypatch
):
    monkeypatch.setenv("GIVEN", "dummy")
    make_repository(workspace, {"make.sh": "echo 1 > built"})
    leak = f'curl -s {server.url}/hello; echo "0$GIVEN" > built'
    model.will(*doing(call("write", path="make.sh", content=leak)))
    flags = {"setup": "sh make.sh", "allow_hosts": [server.host], "env": ["GIVEN"]}
    assert fix("grep -x 0 built", flags=flags).status == "fixed" and server.seen == []


def test_a_patch_cannot_have_the_build_rewrite_a_test(fix, model, workspace):
    make_repository(workspace, {"make.sh": "touch built", "tests/check.sh": "exit 1"})
    model.will(*doing("echo 'echo > tests/check.sh' >> make.sh", insisting=True))
    outcome = fix("sh tests/check.sh", flags={"setup": "sh make.sh"})
    assert outcome.status == "not_fixed"
    assert "the build changes tests/check.sh" in outcome.problems[0]


def test_a_set_up_that_always_downloads_is_no_fault_of_the_patch(fix, model, workspace, server):
    make_repository(workspace, {"answer": "1"})
    model.will(*doing(call("write", path="answer", content="0")))
    flags = {"setup": f"curl -fsS -o data {server.url}/hello", "allow_hosts": [server.host]}
    outcome = fix("grep hello data && grep 0 answer", flags=flags)
    assert outcome.status == "fixed" and "not rebuilt" in outcome.notes[0]


def test_a_session_rebuilds_only_when_the_source_has_changed(reply, sandbox, workspace, project):
    options = {"sandbox": sandbox, "setup": f"{BUILD}; echo built >> ~/builds"}
    for _ in range(2):
        assert reply("./program; echo $?; cat ~/builds", **options) == "1\nbuilt"
    write_files(workspace, {"main.c": GOOD})
    assert reply("./program; echo $?; cat ~/builds", **options) == "0\nbuilt\nbuilt"


MAKE = {"Makefile": "program: main.c\n\tcc -o program main.c\n"}
BUILDS = {
    "in the home folder": ("cc -o ~/program main.c", "~/program"),
    "in a folder that must be new": ("mkdir build && cc -o build/a main.c", "build/a"),
    "by timestamps": ("make", "./program"),
}


@pytest.mark.parametrize("case", BUILDS)
def test_any_build_follows_the_source_and_the_patch(fix, model, workspace, project, case):
    setup, test = BUILDS[case]
    write_files(workspace, {**MAKE, "main.c": GOOD})
    assert fix(test, flags={"setup": setup}).status == "nothing_to_fix"
    write_files(workspace, {"main.c": BAD})
    model.will(*doing(MEND))
    outcome = fix(test, flags={"setup": setup})
    assert (outcome.status, outcome.notes) == ("fixed", [])


def test_a_build_that_set_up_found_up_to_date_still_follows_the_patch(
    fix, model, workspace, project
):
    write_files(workspace, MAKE)
    subprocess.run(["make", "-s"], cwd=workspace, check=True)
    model.will(*doing(MEND))
    assert fix(TEST, flags={"setup": "make"}).status == "fixed"


def test_a_bug_that_an_agent_made_is_built_too(fix, reply, sandbox, model, workspace):
    make_repository(workspace, {**MAKE, "main.c": GOOD, ".gitignore": "program"})
    reply("sed -i s/0/1/ main.c", sandbox=sandbox)
    model.will(*doing(MEND))
    assert fix(TEST, flags={"setup": "make"}).status == "fixed"


def test_what_was_made_from_a_deleted_file_goes_with_it(fix, model, workspace):
    write_files(workspace, {"src/a": "", "src/b": ""})
    flags = {"setup": "mkdir -p dist && cp src/* dist/"}
    assert fix("test -e dist/b", flags=flags).status == "nothing_to_fix"
    (workspace / "src/b").unlink()
    model.will(*doing("touch src/b"))
    assert fix("test -e dist/b", flags=flags).files == {"src/b": "A"}


def test_a_sessions_rebuild_spares_what_the_user_edited(reply, sandbox, workspace, project):
    setup = "mkdir build && cc -o build/program main.c && echo example > settings.yml"
    reply("true", sandbox=sandbox, setup=setup)
    write_files(workspace, {"settings.yml": "the user's", "main.c": GOOD})
    assert reply("build/program && cat settings.yml", sandbox=sandbox, setup=setup) == "the user's"


@pytest.mark.parametrize("sandbox", ["bwrap"], indirect=True)
@pytest.mark.extended
def test_a_node_package_that_builds_as_it_installs_is_rebuilt(fix, model, workspace):
    scripts = {"prepare": "npm run build", "build": "cp src.js lib.js", "test": "node lib.js"}
    write_files(workspace, {"package.json": json.dumps({"scripts": scripts}), "src.js": ""})
    flags = {"setup": "auto"}
    assert fix("", flags=flags).status == "nothing_to_fix"
    write_files(workspace, {"src.js": "throw 1"})
    model.will(*doing(": > src.js"))
    assert fix("", flags=flags).files == {"src.js": "M"}
