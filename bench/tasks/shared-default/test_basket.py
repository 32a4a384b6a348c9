from basket import add_item


def test_each_basket_starts_empty():
    add_item("apple")
    assert add_item("pear") == ["pear"]


def test_a_given_basket_is_used():
    assert add_item("pear", ["apple"]) == ["apple", "pear"]
