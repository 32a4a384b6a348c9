"""Saying how a figure stands against its target."""

import math


def goal(label: str, value: float, at_least: float = -math.inf, at_most: float = math.inf) -> bool:
    met = at_least <= value <= at_most
    target = at_most if math.isinf(at_least) else at_least
    print(f"  {'ok' if met else 'MISS':<5}{label}: {value:.2f} (target {target:g})", flush=True)
    return met
