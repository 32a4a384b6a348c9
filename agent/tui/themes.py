"""The light and the dark theme."""

import os

from textual.theme import Theme

THEMES = (
    Theme(
        "dark",
        primary="#6cb1ff",
        secondary="#6cb1ff",
        accent="#c39bff",
        warning="#e5b567",
        error="#f47067",
        success="#6bc46d",
        foreground="#dde1e6",
        background="#14171c",
        surface="#1e232b",
        panel="#2b323d",
    ),
    Theme(
        "light",
        primary="#0b62d6",
        secondary="#0b62d6",
        accent="#7a3fd1",
        warning="#a86a00",
        error="#cf222e",
        success="#1a8f3c",
        foreground="#1f2328",
        background="#ffffff",
        surface="#eff2f5",
        panel="#d5dbe2",
        dark=False,
    ),
)


def resolve_theme(setting: str) -> str:
    if setting != "auto":
        return setting
    background = os.environ.get("COLORFGBG", "").rpartition(";")[2]
    return "light" if background in ("7", "15") else "dark"
