from units import to_minutes


def call_price(hours, cents_per_minute):
    return to_minutes(hours) * cents_per_minute
