from words import count_words


def test_repeats_are_counted():
    assert count_words("a b a") == {"a": 2, "b": 1}
