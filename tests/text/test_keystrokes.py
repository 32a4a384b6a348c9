import pytest

from agent.text.keystrokes import ends_with_a_key, keystrokes


@pytest.mark.parametrize(
    ("text", "sent"),
    [
        ("y\n", ["y\r"]),
        ("a\r\nb<enter>", ["a\rb\r"]),
        ("<C-c><Ctrl+D><C-[><M-x>\x03", ["\x03\x04\x1b\x1bx\x03"]),
        ("<Up><F1><F12><BS>", ["\x1b[A\x1bOP\x1b[24~\x7f"]),
        ("ia<Esc>Ob<Esc>", ["ia\x1b", "Ob\x1b"]),
        ("<div> a<b <lt>Enter> <C-ſ>", ["<div> a<b <Enter> <C-ſ>"]),
    ],
)
def test_named_keys_become_what_a_keyboard_sends(text, sent):
    assert keystrokes(text) == sent


def test_arrows_follow_the_mode_that_the_program_set():
    assert keystrokes("<Up><End>", application_keys=True) == ["\x1bOA\x1bOF"]


def test_text_is_told_from_a_key_at_the_end():
    assert all(map(ends_with_a_key, ["y\n", "<C-c>", "a<Down>", "<Esc>", "<F5>"]))
    assert not any(map(ends_with_a_key, ["", "y", "<Up>a", "<Esc>:", "<div>"]))
