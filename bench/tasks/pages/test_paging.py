from paging import page_count


def test_full_pages():
    assert page_count(20, 10) == 2


def test_a_partial_page_counts():
    assert page_count(21, 10) == 3
