"""A program written against one release keeps working in the next."""

from tests.promises.interface import current, pinned


def test_nothing_public_is_removed_renamed_or_retyped():
    assert sorted(pinned() - current()) == [], "Users' programs depend on these. Put them back."


def test_what_is_new_is_pinned():
    remedy = "If no old caller must pass these, run `python -m tests.promises.interface`."
    assert sorted(current() - pinned()) == [], remedy
