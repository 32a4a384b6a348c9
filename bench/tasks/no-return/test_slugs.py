from slugs import slugify


def test_words_are_joined():
    assert slugify("Hello  Big World") == "hello-big-world"
