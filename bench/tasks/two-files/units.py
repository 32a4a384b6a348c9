def to_minutes(hours):
    return hours * 100
