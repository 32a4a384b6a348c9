"""Reads text in which keys are named, as in `:wq<Enter>`."""

import re

ESCAPE = "\x1b"
_ARROWS = {"up": "A", "down": "B", "right": "C", "left": "D", "home": "H", "end": "F"}
_NAMED = {
    **dict.fromkeys(("enter", "return", "cr"), "\r"),
    **dict.fromkeys(("esc", "escape"), ESCAPE),
    **dict.fromkeys(("backspace", "bs"), "\x7f"),
    **dict.fromkeys(("delete", "del"), "\x1b[3~"),
    "tab": "\t",
    "s-tab": "\x1b[Z",
    "space": " ",
    "lt": "<",
    "insert": "\x1b[2~",
    "pageup": "\x1b[5~",
    "pagedown": "\x1b[6~",
    **{f"f{number}": f"\x1bO{letter}" for number, letter in enumerate("PQRS", 1)},
    **{f"f{n}": f"\x1b[{code}~" for n, code in enumerate((15, 17, 18, 19, 20, 21, 23, 24), 5)},
}
_KEY = (
    rf"(?ia)<(?:({'|'.join([*_NAMED, *_ARROWS])})|(?:c|ctrl)[-+]([@-_a-z])|(?:m|alt)[-+]([!-~]))>"
)


def keystrokes(text: str, application_keys: bool = False) -> list[str]:
    """Returns what a keyboard would send. A new part begins after each Esc.

    A program takes Esc and a key that follows at once for one key, so a pause belongs between them.
    With `application_keys`, the program has asked for the other form of the arrows.
    """

    def sent(key: re.Match[str]) -> str:
        name, control, alt = key.groups()
        if control:
            return chr(ord(control) & 0x1F)
        if alt:
            return ESCAPE + alt
        if arrow := _ARROWS.get(name.lower()):
            return f"{ESCAPE}{'O' if application_keys else '['}{arrow}"
        return _NAMED[name.lower()]

    parts = re.split(r"(?i)(?<=<esc>)|(?<=<escape>)", re.sub(r"\r?\n", "\r", text))
    return [re.sub(_KEY, sent, part) for part in parts if part]


def typed_lines(text: str) -> list[str]:
    """Returns the stretches of plain text between the other keys, each as a command would be."""
    typed = "".join(keystrokes(text)).replace("\t", " ")
    lines = re.split(r"\x1b[\[O][0-9;]*[@-~]|[\x00-\x1f\x7f]", typed)
    # Editors, debuggers and pagers hand what follows `!` to a shell.
    return [command for line in lines if (command := re.sub(r"^\s*:?!", "", line).strip())]


def ends_with_a_key(text: str) -> bool:
    """Says whether the last thing typed is a key such as Enter or an arrow, and not text."""
    return bool(
        re.search(r"(?:\x1b[\[O]?[0-9]*.|[\x00-\x1f\x7f])\Z", "".join(keystrokes(text)[-1:]))
    )
