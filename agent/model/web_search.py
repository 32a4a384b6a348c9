"""Asks a search service: the one beside a Kimi subscription, or a SearXNG."""

import asyncio
from dataclasses import dataclass
from urllib.parse import urlencode

import msgspec

from agent.model.failures import Kind, ModelFailure
from agent.model.transports.http import Connections
from agent.text.wording import in_one_line, shorten

_SECONDS = 45
_MOST_RESULTS = 8
_LONGEST_SNIPPET = 500
_LONGEST_URL = 2000
_NEEDS_JSON = "SearXNG needs `json` among `search.formats` in its settings.yml"


class _Hit(msgspec.Struct):
    url: str | None = None
    title: str | None = None
    snippet: str | None = None
    content: str | None = None
    date: str | None = None
    published: str | None = msgspec.field(default=None, name="publishedDate")


class _Answer(msgspec.Struct):
    search_results: list[_Hit] | None = None
    results: list[_Hit] | None = None
    unresponsive_engines: list[list[str]] = []


@dataclass(frozen=True)
class WebSearch:
    connections: Connections
    url: str
    is_kimis: bool = False
    key: str | None = None

    async def __call__(self, query: str) -> str:
        """Returns the results for the model. Raises LookupError with the cause of a failure."""
        try:
            async with asyncio.timeout(_SECONDS):
                answer = msgspec.convert(await self._ask(query), _Answer)
        except TimeoutError:
            raise LookupError(f"it gave no answer in {_SECONDS} s") from None
        except msgspec.ValidationError as error:
            raise LookupError(f"its answer has an unknown form ({error})") from None
        except ModelFailure as failure:
            is_refused = failure.kind in (Kind.KEY, Kind.PLAN, Kind.REJECTED, Kind.NOT_FOUND)
            remedy = f". {_NEEDS_JSON}" if is_refused and not self.is_kimis else ""
            cause = str(failure).replace(self.key, "[key]") if self.key else str(failure)
            raise LookupError(f"{in_one_line(cause, 200).rstrip('.')}{remedy}") from None
        if answer.search_results is None and answer.results is None:
            raise LookupError("its answer has no list of results")
        hits = answer.search_results or answer.results or []
        hits = [hit for hit in hits if hit.url and len(hit.url) <= _LONGEST_URL]
        if not hits and answer.unresponsive_engines:
            failed = "; ".join(": ".join(engine) for engine in answer.unresponsive_engines)
            raise LookupError(f"its engines failed ({shorten(failed, 300)})")
        return "\n\n".join(map(_show, hits[:_MOST_RESULTS])) or "No results. Try other words."

    async def _ask(self, query: str) -> object:
        url = f"{self.url.rstrip('/').removesuffix('/search')}/search"
        if self.is_kimis:
            asked = {"text_query": query, "limit": _MOST_RESULTS, "enable_page_crawling": False}
            return await self.connections.fetch_json(url, self.key, asked | {"timeout_seconds": 30})
        parameters = urlencode({"q": query, "format": "json"})
        return await self.connections.fetch_json(f"{url}?{parameters}", None)


def _show(hit: _Hit) -> str:
    title, date = in_one_line(hit.title or "", 200), (hit.date or hit.published or "")[:10]
    lines = (
        f"{title} ({date})" if date else title,
        in_one_line(hit.url or "", _LONGEST_URL),
        in_one_line(hit.snippet or hit.content or "", _LONGEST_SNIPPET),
    )
    return "\n".join(filter(None, lines))
