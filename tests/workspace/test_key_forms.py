import pytest

from agent.workspace.keys.masker import Masker
from agent.workspace.keys.values import Key


@pytest.mark.parametrize(
    ("value", "shown"),
    [("it's: 7Kq-plum-42", "it''s: 7Kq-plum-42"), ('p"lu\\m  9Xq!7zz', 'p\\"lu\\\\m 9Xq!7zz')],
)
def test_a_key_is_masked_as_a_pages_snapshot_spells_it(value, shown):
    masker = Masker()
    masker.add([Key(name="PASSWORD", value=value)])
    assert masker(f"button {shown}").startswith("button [masked:")
