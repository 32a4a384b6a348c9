"""Saves the recurrent state where prompts part.

Cached keys are of no use without the KDA state at the same token, and SGLang saves one only where
a request ends or the tree already branches. So send the shared tokens alone, as a request. It drops
that state again when a single longer request follows, unless the tree forks there. So fork it.
"""

import secrets
from dataclasses import dataclass

from serving.errors import ServerError, ServingError
from serving.operate.client import BadResponse, EndpointClient, Json


@dataclass(frozen=True)
class WarmedPrefix:
    prefix_tokens: int
    reusable_tokens: int
    """Up to the last whole page."""
    cached_tokens: int
    """What a new question then got, in the worst attention group."""

    @property
    def hits(self) -> bool:
        return self.cached_tokens >= self.reusable_tokens


def warm_replicas(
    replicas: list[EndpointClient], body: Json
) -> tuple[dict[str, WarmedPrefix], dict[str, str]]:
    """Warms each replica. Returns, by URL, what was warmed and why the others were not."""
    warmed, failures = {}, {}
    for replica in replicas:
        try:
            warmed[replica.root] = warm(replica, body)
        except ServerError as error:
            failures[replica.root] = str(error)
    if not warmed:
        raise ServerError(f"No replica was warmed. {failures[replicas[0].root]}")
    return warmed, failures


def warm(client: EndpointClient, body: Json) -> WarmedPrefix:
    """Caches the start of `body`, a chat request that holds only what prompts share."""
    try:
        info = client.json("GET", "/server_info")
        one, other = (_tokens(client, body, question) for question in ("A", "z"))
    except BadResponse as error:
        if error.status == 404:
            raise ServerError(
                f"{error}\nWarming needs SGLang itself. Name each replica, or their router."
            ) from None
        raise
    prefix = _common_prefix(one, other)
    page = int(info.get("page_size") or 1) * int(info.get("dcp_size") or 1)
    if len(prefix) < page:
        raise ServingError(
            f"The shared prefix has {len(prefix)} tokens, less than a page of {page}. Nothing "
            "to warm."
        )
    groups = max(int(info.get(name) or 1) for name in ("attn_dp_size", "dp_size"))
    whole = len(prefix) // page * page
    cached = []
    for group in range(groups):
        routing = {"routed_dp_rank": group} if groups > 1 else {}
        _generate(client, [prefix], routing)
        # Sent together, each holds the state while the other ends.
        _generate(client, [prefix + [side[len(prefix)]] * page for side in (one, other)], routing)
        cached += _generate(client, [_tokens(client, body, secrets.token_hex(4))], routing)
    return WarmedPrefix(len(prefix), whole, min(cached))


def _common_prefix(one: list[int], other: list[int]) -> list[int]:
    prefix = []
    for token, other_token in zip(one, other, strict=False):
        if token != other_token:
            break
        prefix.append(token)
    return prefix


def _tokens(client: EndpointClient, body: Json, question: str) -> list[int]:
    asked = {**body, "stream": False, "stream_options": None}
    asked["messages"] = [*body["messages"], {"role": "user", "content": question}]
    return list(client.json("POST", "/v1/tokenize", asked)["tokens"])


def _generate(client: EndpointClient, prompts: list[list[int]], routing: Json) -> list[int]:
    """Sends the prompts together, and returns how many tokens of each were cached."""
    request = {"input_ids": prompts, "sampling_params": {"max_new_tokens": 1}, **routing}
    replies = client.json("POST", "/generate", request)
    return [int(reply["meta_info"].get("cached_tokens", 0)) for reply in replies]
