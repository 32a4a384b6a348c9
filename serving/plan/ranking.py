"""Orders the layouts that fit, and says why the first is ahead of each of the others."""

from collections.abc import Iterable
from dataclasses import dataclass

from serving.plan import upstream
from serving.plan.layout import ParallelLayout

# Both are assumptions. Scores this close are within the error of the estimates.
SPECULATION_GAIN = 1.5
CLOSE = 0.9


@dataclass(frozen=True, kw_only=True)
class LayoutMerits:
    """Holds what a layout is ranked by."""

    layout: ParallelLayout
    status: str
    """How far SGLang has tried it."""
    requests: int
    draft: bool
    scatters_prefixes: bool
    """Whether a prompt may go to an attention group that lacks its prefix."""

    @property
    def pace(self) -> float:
        """Estimates a request's speed, as 1 for plain TP. A token passes PP's stages in turn."""
        pace = (SPECULATION_GAIN if self.draft else 1) / self.layout.pp
        return pace / self.layout.dp if self.scatters_prefixes else pace

    @property
    def score(self) -> float:
        return self.requests * self.pace

    @property
    def untried(self) -> int:
        return list(upstream.MEANINGS).index(self.status)

    def why_behind(self, best: "LayoutMerits") -> str:
        more_stages = self.layout.pp > best.layout.pp
        if self.score >= best.score:
            if self.untried > best.untried:
                return "close, but SGLang has tried it less"
            return "close, but with more " + ("stages" if more_stages else "traffic between GPUs")
        if more_stages:
            return f"each token waits for {self.layout.pp} stages"
        if self.scatters_prefixes and self.layout.dp > best.layout.dp:
            return f"prefixes are spread over {self.layout.dp} caches"
        if best.draft and not self.draft:
            return "SGLang has no recipe for speculation with it"
        return "fewer requests fit"


def rank(layouts: Iterable[LayoutMerits]) -> list[LayoutMerits]:
    """Orders layouts by score. Among close ones, the better tried and then the simpler is first."""
    left, ranked = list(layouts), []
    while left:
        least = CLOSE * max(merits.score for merits in left)
        close = (merits for merits in left if merits.score >= least)
        ranked.append(min(close, key=lambda m: (m.untried, m.layout.pp, m.layout.dp, m.layout.dcp)))
        left.remove(ranked[-1])
    return ranked
