"""Trials of the limits on a load test."""

from bench.limits.place import Ending, Place, Rows, Trial


def _large_team(place: Place) -> Ending:
    return place.command("serve", "load", place.model.url, "--developers", "10240")


TRIALS: Rows = {"Developers in a load test": [Trial("a team of 10,240", _large_team, "1 to 1,024")]}
