"""Saving the recurrent state where prompts part.

Cached keys are of no use without the KDA state at the same token, and SGLang saves one only where
a request ends or the tree already branches. So send the shared tokens alone, as a request. It drops
that state again when a single longer request follows, unless the tree forks there. So fork it.
"""

import os
from dataclasses import dataclass
from itertools import takewhile

from serving.client import Client, Json, Refused
from serving.errors import ServerError, ServingError


@dataclass(frozen=True)
class Warmed:
    prefix_tokens: int
    reusable_tokens: int
    """Up to the last whole page."""
    cached_tokens: int
    """What a new question then got, in the worst attention group."""


def warm(client: Client, body: Json) -> Warmed:
    """`body` is a chat request that holds only what is shared."""
    try:
        info = client.json("GET", "/server_info")
        one, other = (_tokens(client, body, question) for question in ("A", "z"))
    except Refused as error:
        if error.status == 404:
            raise ServerError(
                f"{error}\nWarming needs SGLang itself. Behind a router, name each replica."
            ) from None
        raise
    prefix = [
        a for a, _ in takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    ]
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
        where = {"routed_dp_rank": group} if groups > 1 else {}
        _generate(client, [prefix], where)
        # Sent together, each holds the state while the other ends.
        _generate(client, [prefix + [side[len(prefix)]] * page for side in (one, other)], where)
        cached += _generate(client, [_tokens(client, body, os.urandom(4).hex())], where)
    return Warmed(len(prefix), whole, min(cached))


def _tokens(client: Client, body: Json, question: str) -> list[int]:
    asked = {**body, "stream": False, "stream_options": None}
    asked["messages"] = [*body["messages"], {"role": "user", "content": question}]
    return list(client.json("POST", "/v1/tokenize", asked)["tokens"])


def _generate(client: Client, prompts: list[list[int]], where: Json) -> list[int]:
    """How many tokens of each were cached."""
    request = {"input_ids": prompts, "sampling_params": {"max_new_tokens": 1}, **where}
    replies = client.json("POST", "/generate", request)
    return [int(reply["meta_info"].get("cached_tokens", 0)) for reply in replies]
