"""Trials of the limits on what a user gives: prompts, settings, instructions and skills."""

import sys
from collections.abc import Callable
from functools import partial

from bench.limits.documents import ATTACHING
from bench.limits.place import Ending, Place, Rows, Trial, mebibytes
from rigs.flood import Body

_SETTINGS, _MCP, _SKILL = "../home/config.toml", "../home/mcp.json", ".agents/skills/a/SKILL.md"
_PASTE = """
import sys
from agent.tui.input.attachments import image_at
print("attached" if image_at(sys.argv[1]) else "left as a path")
"""


def given(name: str, blocks: Body, *arguments: str) -> Callable[[Place], Ending]:
    """Returns a trial that writes a file, which is also the command's stdin."""

    def run(place: Place) -> Ending:
        path = place.write(name, blocks())
        place.write("main.py", [b"print()\n"])
        return place.ask(*(arguments or ("run", "Go")), stdin=path)

    return run


def _sized(size: float, piece: bytes = b"x") -> Body:
    return partial(mebibytes, size, piece)


def _nested(start: bytes, end: bytes = b"") -> Body:
    return lambda: [start, b"[" * 320, b"]" * 320, end]


def _documents(place: Place) -> Ending:
    for number in range(2000):
        place.write(f".agents/skills/s{number}/SKILL.md", [b"---\ndescription: Handy\n---\nDo."])
        place.write(f".agents/commands/c{number}.md", [b"Expanded."])
    ending = place.ask("run", "/c999")
    request = place.model.requests[-1].raw
    return ending.noting(f"{request.count(b'Handy')} skills, {request.count(b'Expanded.')} late")


def _imports(place: Place) -> Ending:
    place.write("CLAUDE.md", [b"@0.md"])
    for number in range(640):
        place.write(f"{number}.md", [f"@{number + 1}.md ".encode().ljust(1000, b"x")])
    return place.ask("run", "Go")


def _deep_command(place: Place) -> Ending:
    place.write(f".agents/commands/{'a/' * 40}b.md", [b"Expanded."])
    ending = place.ask("run", "/b")
    return ending.noting(f"{place.model.requests[-1].raw.count(b'Expanded.')} expanded")


def _pasted_image(place: Place) -> Ending:
    """Calls what the composer calls on a paste, without the screen."""
    place.program = [sys.executable, "-P", "-c", _PASTE]
    return place.command(str(place.write("large.png", mebibytes(200))))


def _pattern(place: Place) -> Ending:
    place.write(".gitignore", [b"*a" * 250 + b"b"])
    place.write("a" * 255, [b"text"])
    return place.command("pack")


TRIALS: Rows = {
    "A prompt on stdin": [
        Trial("a prompt of 160 MiB", given("../in", _sized(160), "run", "-"), "16 MiB")
    ],
    "A settings file, `mcp.json` or an issue": [
        Trial("settings of 10 MiB", given(_SETTINGS, _sized(10, b"#")), "1 MiB"),
        Trial("an mcp.json of 10 MiB", given(_MCP, _sized(10, b" ")), "1 MiB"),
        Trial(
            "an issue of 10 MiB",
            given("issue", _sized(10), "fix", "--test", "false", "--issue", "issue"),
            "1 MiB",
        ),
    ],
    "Nesting in settings, `mcp.json` or a task": [
        Trial("settings 320 deep", given(_SETTINGS, _nested(b"a = ")), "32 levels"),
        Trial("an mcp.json 320 deep", given(_MCP, _nested(b'{"a": ', b"}")), "32 levels"),
        Trial("a task 320 deep", given("t", _nested(b'{"a": ', b"}"), "batch", "t"), "32 levels"),
    ],
    "A folder's instructions, with their imports": [
        Trial("an AGENTS.md of 10 MiB", given("AGENTS.md", _sized(10)), "64,000"),
        Trial("a chain of 640 imports of 1,000 characters", _imports, "64,000"),
    ],
    "A skill, command or subagent": [
        Trial("a skill of 2.5 MiB", given(_SKILL, _sized(2.5)), "256 KiB"),
        Trial("a command of 2.5 MiB", given(".agents/commands/a.md", _sized(2.5)), "256 KiB"),
        Trial("a subagent of 2.5 MiB", given(".agents/agents/a.md", _sized(2.5)), "256 KiB"),
    ],
    "Skills, commands and subagents": [
        Trial("a command 40 subfolders deep", _deep_command, "[0 expanded]"),
        Trial("2,000 skills and 2,000 commands", _documents, "[200 skills, 0 late]"),
    ],
    "An image attached in the UI": [
        Trial("a pasted image of 200 MiB", _pasted_image, "left as a path")
    ],
    **ATTACHING,
    "An ignore file": [
        Trial(
            "an ignore file of 10 MiB",
            given(".gitignore", _sized(10, b"*.a\n"), "run", "Go", "--pack"),
            "1 MiB",
        ),
        Trial("within: a pattern of 250 stars", _pattern, "2 files"),
    ],
}
