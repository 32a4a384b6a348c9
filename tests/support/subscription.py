"""Makes a scripted model answer as Kimi's membership service does."""

NAMES = ("k3.1-pro", "k3.1-pro-highspeed", "k3")


def as_subscription(model):
    """Returns its URL."""
    model.root = "/coding/v1"
    model.pages["/models"] = {"data": [{"id": name, "context_length": 262_144} for name in NAMES]}
    model.pages["/usages"] = {
        "usage": {"limit": "200", "used": "25", "resetTime": "2027-01-07T00:00:00Z"},
        "limits": [
            {
                "window": {"duration": 300, "timeUnit": "TIME_UNIT_MINUTE"},
                "detail": {
                    "limit": "100",
                    "remaining": "0",
                    "resetTime": "2027-01-02T15:04:05.123456789Z",
                },
            }
        ],
    }
    return model.url.removesuffix("/v1") + model.root
