"""GitHub's REST API, with its pages and rate limits."""

import http.client
import json
import os
import re
import shutil
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Iterator
from email.message import Message
from pathlib import Path
from typing import Any

from kimi_action.runner import ActionError, given, say

LONGEST_WAIT_SECONDS = 900
_TRIES = 5


class ApiError(ActionError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Repository:
    """The workflow's own repository. Paths start below it, as `issues/1` does."""

    def __init__(self) -> None:
        self.name = os.environ["GITHUB_REPOSITORY"]
        self._root = os.environ["GITHUB_API_URL"]
        self._waited = 0.0

    def get(self, path: str, **query: object) -> Any:
        return self._json("GET", self._url(path, query))[0]

    def send(self, method: str, path: str, **body: object) -> Any:
        return self._json(method, self._url(path, {}), body)[0]

    def every(self, path: str, under: str = "", **query: object) -> Iterator[Any]:
        """Yields the items of all pages. `under` names the list, where a page is an object."""
        url = self._url(path, {**query, "per_page": 100})
        while url.startswith(f"{self._root}/"):  # The token follows no link to another host.
            page, headers = self._json("GET", url)
            yield from page[under] if under else page
            following = re.search(r'<([^>]+)>; rel="next"', headers.get("Link", ""))
            url = following[1] if following else ""

    def download(self, path: str, target: Path) -> None:
        """Adds to the end of a file."""
        with self._open("GET", self._url(path, {})) as reply, target.open("ab") as file:
            try:
                shutil.copyfileobj(reply, file)
            except (OSError, http.client.HTTPException) as error:
                raise ApiError(0, f"The download of {path} broke off: {error}.") from None
            file.write(b"\n")

    def _url(self, path: str, query: dict[str, object]) -> str:
        url = f"{self._root}/repos/{self.name}/{urllib.parse.quote(path)}"
        return f"{url}?{urllib.parse.urlencode(query)}" if query else url

    def _json(self, method: str, url: str, body: object = None) -> tuple[Any, Message]:
        with self._open(method, url, body) as reply:
            try:
                return json.load(reply), reply.headers
            except (OSError, ValueError, http.client.HTTPException):
                raise ApiError(0, "GitHub's reply was not whole. Run the job again.") from None

    def _open(self, method: str, url: str, body: object = None) -> Any:
        headers = {
            "Accept": "application/vnd.github+json",
            "Content-Type": "application/json",
            "User-Agent": "kimi-agent",
            "X-GitHub-Api-Version": "2022-11-28",
        }
        data = None if body is None else json.dumps(body).encode()
        for tried in range(_TRIES):
            request = urllib.request.Request(url, data, headers, method=method)
            # A log comes from another host, by a redirect.
            request.add_unredirected_header("Authorization", f"Bearer {given('token')}")
            try:
                return urllib.request.urlopen(request, timeout=60)
            except urllib.error.HTTPError as error:
                status, reason = error.code, _reason(error)
                wait = _rate_limit_wait(status, error.headers, reason)
            except (OSError, http.client.HTTPException) as error:
                status, reason, wait = 0, str(error), None
            # A POST that failed in this way may have had its effect.
            if wait is None and method != "POST" and (status == 0 or status >= 500):
                wait = 2.0**tried
            if wait is None or tried == _TRIES - 1:
                break
            self._wait(wait)
        what = f"{method} {urllib.parse.urlsplit(url).path}"
        raise ApiError(status, f"GitHub answered {what} with {status or 'nothing'}: {reason}")

    def _wait(self, seconds: float) -> None:
        self._waited += seconds
        if self._waited > LONGEST_WAIT_SECONDS:
            raise ActionError(
                f"GitHub's rate limit ends in {seconds:.0f} s. Run the job again then."
            )
        say(f"Waiting {seconds:.0f} s for GitHub.")
        time.sleep(seconds)


def _reason(error: urllib.error.HTTPError) -> str:
    try:
        reply = json.loads(error.read(2**16))
        return f"{reply['message']} {reply.get('errors') or ''}".strip()
    except (OSError, ValueError, KeyError, TypeError):
        return str(error.reason)


def _rate_limit_wait(status: int, headers: Message, reason: str) -> float | None:
    if status not in (403, 429):
        return None
    if (after := headers.get("Retry-After", "")).isdecimal():
        return float(after)
    reset = headers.get("X-RateLimit-Reset", "")
    if headers.get("X-RateLimit-Remaining") == "0" and reset.isdecimal():
        return max(int(reset) - time.time(), 0) + 1
    return 60 if status == 429 or "rate limit" in reason.lower() else None
