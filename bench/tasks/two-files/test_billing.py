from billing import call_price


def test_two_hours_at_one_cent():
    assert call_price(hours=2, cents_per_minute=1) == 120
