"""Each file that people write reads the same however it was saved, and has its limits."""

import codecs
import json

import pytest

from agent.config.files import read_user_file
from agent.errors import UsageError
from agent.fix.batch.tasks import read_tasks
from agent.mcp.config import Found
from agent.text.user_files import MIB, too_deep_at
from agent.workspace.project.image_source import read_image_source
from agent.workspace.project.instructions import load_instructions
from rigs.script import Reply
from tests.harness import UNSANDBOXED, make_repository, write_files

WORDS = "café 购物车 Корзина 🛒"
SAVED = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: codecs.BOM_UTF8 + text.encode(),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "blank lines": lambda text: f"\n \n{text}\n\n\n".encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
each_way = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


def read_settings(path):
    return {name: entry.value for name, entry in read_user_file(path).items()}


def read_servers(path):
    found = Found()
    found.add_file(path, path.read_bytes(), own=True)
    if found.problems:
        raise UsageError(found.problems[0])
    return {name: server.entry.description for name, server in found.servers.items()}


def read_task_list(path):
    lines = read_tasks(path)
    if problems := [line.problem for line in lines if line.problem]:
        raise UsageError(problems[0])
    return [line.task.issue for line in lines]


@each_way
@pytest.mark.parametrize(
    ("read", "text", "expected"),
    [
        (read_settings, f'max_steps = 9\nsetup = "{WORDS}"\n', {"max_steps": 9, "setup": WORDS}),
        (
            read_servers,
            f'{{"mcpServers": {{ // Mine.\n"a": {{"command": "x", "description": "{WORDS}"}}}}}}\n',
            {"a": WORDS},
        ),
        (
            read_task_list,
            f'{{"workspace": ".", "test": "t", "issue": "{WORDS}"}}\n' * 2,
            [WORDS] * 2,
        ),
    ],
    ids=["settings", "mcp", "tasks"],
)
def test_structured_files(tmp_path, save, read, text, expected):
    (path := tmp_path / "file").write_bytes(save(text))
    assert read(path) == expected


@each_way
def test_instructions(workspace, home, save):
    (workspace / "AGENTS.md").write_bytes(save(f"Rules\n\n- {WORDS}\n"))
    expected = f"## AGENTS.md\n\nRules\n\n- {WORDS}"
    assert load_instructions(workspace, home, 1000) == (expected, [])


@pytest.mark.parametrize("way", ["bom", "cr", "notepad"])
def test_an_issue_reaches_the_model(cli, model, workspace, tmp_path, way):
    make_repository(workspace, {"a.txt": "a"})
    (issue := tmp_path / "issue.md").write_bytes(SAVED[way](f"It fails:\n\n    {WORDS}\n"))
    model.improvise = lambda _: Reply("I give up.")
    options = ("--test", "false", "--issue", issue, "--out", tmp_path / "out", "--max-steps", 1)
    cli("fix", *cli.endpoint, *UNSANDBOXED, *options)
    assert f"It fails:\n\n    {WORDS}" in model.requests[0].body["messages"][-1]["content"]


def test_settings_are_shown_in_an_ascii_locale(cli, home):
    assert cli("config", "set", "setup", WORDS).code == 0
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    shown = cli("config", "get", "setup", env=ascii_only)
    assert shown.code == 0 and shown.stdout.startswith("caf")


def task_line(**fields):
    return json.dumps({"workspace": ".", "test": "t", **fields})


MANY_SERVERS = json.dumps({"mcpServers": {f"s{n}": {"command": "x"} for n in range(101)}})
REFUSED = [
    (read_settings, "max_steps = 1\neffort =\u00a0'low'", "line 2.*no-break space"),
    (read_settings, "effort = “low”", "line 1.*left double quotation mark"),
    (read_settings, "max_steps = 1\nsetup = 'a\0'", "line 2 holds a NUL"),
    (read_settings, "\n" + "a." * 400_000 + "a = 1", "line 2: .* more than 32 levels"),
    (read_settings, "#" * (MIB + 1), "larger than 1 MiB"),
    (read_settings, '\n\nsetup = "open', "Unterminated string.*line 3"),
    (read_settings, "# a\u2028b\nfoo = 1", "line 2: there is no setting"),
    (read_settings, f"# {'9' * 6000}\nmax_steps = {'9' * 5000}", "line 2: .*too long a number"),
    (read_settings, "#\n" * 9000 + "# \0", "line 9001 holds a NUL"),
    (read_servers, f'{{"{"9" * 6000}":\n\n{"9" * 5000}}}', "line 3: .*too long a number"),
    (read_settings, f"version = '{'9' * 5000}'", "version '9{38}…, and"),
    (read_servers, '{\n"mcpServers"：{}}', "line 2.*fullwidth colon"),
    (read_servers, "{\n" + '"a":{' * 33, "line 2: .* more than 32 levels"),
    (read_servers, " " * (MIB + 1), "larger than 1 MiB"),
    (read_servers, MANY_SERVERS, "more than 100 servers"),
    (read_task_list, '\n{"workspace": ".", "test": " "}', "line 2: Empty.*`test`"),
    (read_task_list, r'{"workspace": ".", "test": "t\u0000"}', "line 1: .*NUL.*`test`"),
    (read_task_list, "{“test”: 1}", "line 1.*left double quotation mark"),
    (read_task_list, '{"a":' * 100_000, "line 1: .* more than 32 levels"),
    (read_task_list, json.dumps([{"test": "t"}], indent=2), "one JSON list"),
    (read_task_list, "x\n" * 100_001, "more than 100,000 lines"),
    (read_task_list, "[" + "1," * 8 * MIB, "line 1: .*longer than 16 MiB"),
    (read_task_list, '{"id": ' + "9" * 5000 + "}", "line 1: .*too long a number"),
    (read_task_list, task_line(workspace="~no-such-user"), "line 1: .*user is not a folder"),
    (read_task_list, task_line(workspace="a" * 5000), "line 1: .*a… is not a folder"),
    (read_task_list, task_line(issue="a" * (MIB + 1)), "line 1: `issue` is larger than 1 MiB"),
    (read_task_list, task_line(test="a" * 70_000), "line 1: `test` is larger than 64 KiB"),
    (read_task_list, task_line(protect=["a"] * 70_000), "line 1: `protect` is larger than 64"),
]


@pytest.mark.parametrize(("read", "text", "said"), REFUSED, ids=[case[2] for case in REFUSED])
def test_a_refusal_names_file_line_and_cause(tmp_path, read, text, said):
    (path := tmp_path / "mine").write_text(text)
    with pytest.raises(UsageError, match=f"mine.*{said}"):
        read(path)


@each_way
def test_a_nul_is_found_on_its_line(tmp_path, save):
    (path := tmp_path / "mine").write_bytes(data := save("# one\n# two\n# \0\n"))
    line = 5 if data.startswith(b"\n") else 3
    with pytest.raises(UsageError, match=f"line {line} holds a NUL"):
        read_settings(path)


def test_cut_utf_16_is_named(tmp_path):
    (path := tmp_path / "mine").write_bytes("pack = true".encode("utf-16")[:-1])
    with pytest.raises(UsageError, match="UTF-16 that ends in half a character"):
        read_settings(path)


def test_a_huge_dev_container_is_refused(workspace):
    write_files(workspace, {".devcontainer/devcontainer.json": json.dumps({"a": [1] * 400_000})})
    with pytest.raises(UsageError, match="json is not a file of 1 MiB or less"):
        read_image_source(workspace, None)


def test_an_endless_task_list_is_refused(cli):
    refused = cli("batch", "/dev/zero", *cli.endpoint, *UNSANDBOXED)
    assert refused.code == 2 and "larger than 256 MiB" in refused.stderr


@pytest.mark.parametrize(
    "text",
    [
        "[" * 32 + "]" * 32 + "[" * 32,
        'a = "' + '[.\\"' * 99 + '"',
        "a = '" + "[." * 99 + "'",
        'a = """\n"' + "[." * 99 + '\n"""',
        "a = '''\n'" + "[." * 99 + "\n'''",
        "# " + "[." * 99,
        "a = [" + "1.5, " * 99 + "]",
    ],
)
def test_signs_in_strings_comments_and_numbers_are_no_nesting(text):
    assert too_deep_at(text) is None
    assert too_deep_at(text + "\n" + "[" * 33) == text.count("\n") + 2


@pytest.mark.parametrize("words", ["“quoted” – plain", "café, 5 €"])
def test_windows_1252(tmp_path, words):
    (path := tmp_path / "file").write_bytes(f"setup = '{words}'".encode("cp1252"))
    assert read_settings(path) == {"setup": words}
