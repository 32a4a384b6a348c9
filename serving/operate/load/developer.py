"""Plays one developer, whose agent sends session after session of growing prompts."""

import random
import secrets
import time
from dataclasses import dataclass
from itertools import pairwise

from serving.errors import ServerError
from serving.operate.client import ChatReply, EndpointClient, Json
from serving.router import SESSION_HEADER
from serving.traffic import AgentTraffic

# Common tokenizers make one token of each, with its space.
_WORDS = (  # noqa: SIM905
    "file test line name value list error return class type call read write open path data code "
    "run build check time user key text item index result state table field order case"
).split()


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """Holds what one request met. Times are in seconds, and `began` is on the monotonic clock."""

    began: float
    session: str
    error: str | None = None
    replica: str | None = None
    """The one that the router named."""
    first_token: float = 0
    stall: float = 0
    """The longest silence after the first token."""
    speed: float | None = None
    """Output tokens a second, after the first."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    ideal_cached_tokens: int = 0
    output_tokens: int = 0


def words(count: int) -> str:
    return " ".join(random.choices(_WORDS, k=count))


class LoadSetup:
    """Holds what all developers share: the server, the traffic and the start of every prompt."""

    def __init__(
        self, client: EndpointClient, model: str, traffic: AgentTraffic, context: int
    ) -> None:
        """Sends the shared start once, which counts its tokens and shows that the server works."""
        self.client, self.model, self.traffic, self.context = client, model, traffic, context
        # It is new in each run, so that none hits what an earlier one cached.
        self.system = {"role": "system", "content": words(traffic.shared_tokens)}
        usage = self.ask([self.system, {"role": "user", "content": "Go"}], "setup").usage
        if not usage.get("prompt_tokens"):
            raise ServerError(f"{client.root} reports no usage. See `kimi-agent serve check`.")
        self.shared_tokens = int(usage["prompt_tokens"])

    def ask(self, messages: list[Json], session: str) -> ChatReply:
        body: Json = {"model": self.model, "messages": messages}
        body |= {"max_completion_tokens": self.traffic.reply_tokens, "ignore_eos": True}
        return self.client.chat(body, {SESSION_HEADER: session})


class Developer:
    _messages: list[Json]
    _known_tokens: int
    """How many tokens of the next prompt the server has seen."""

    def __init__(self, setup: LoadSetup, requests_done: int) -> None:
        """Begins in mid-session, since a real team's sessions are of all lengths at once."""
        self._setup, traffic = setup, setup.traffic
        self._begin_session()
        self._requests = requests_done
        for _ in range(requests_done):
            self._messages += [
                {"role": "user", "content": words(traffic.input_tokens)},
                {"role": "assistant", "content": words(traffic.reply_tokens)},
            ]

    @property
    def pause(self) -> float:
        """Returns the seconds between the last reply and the next request."""
        return self._setup.traffic.pause_after(self._requests - 1)

    def send(self) -> Measurement:
        """Sends the next request. One that fails adds nothing to the session."""
        setup, traffic = self._setup, self._setup.traffic
        # Twice, to leave room for a template and for another tokenizer.
        needed = self._known_tokens + 2 * (traffic.input_tokens + traffic.reply_tokens)
        if self._requests >= traffic.requests_per_session or needed > setup.context:
            self._begin_session()
        asked = [*self._messages, {"role": "user", "content": words(traffic.input_tokens)}]
        began = time.monotonic()
        try:
            reply = setup.ask(asked, self._session)
        except ServerError as error:
            return Measurement(began=began, session=self._session, error=str(error))
        if not (reply.finish and reply.usage.get("prompt_tokens")):
            return Measurement(began=began, session=self._session, error="A reply broke off.")
        measured = self._measure(reply, began)
        answer = {"role": "assistant", "content": reply.text}
        if reply.reasoning:
            answer["reasoning_content"] = reply.reasoning
        self._messages = [*asked, answer]
        self._known_tokens = measured.prompt_tokens + measured.output_tokens
        self._requests += 1
        return measured

    def _begin_session(self) -> None:
        self._session, self._requests = secrets.token_hex(8), 0
        self._messages = [self._setup.system]
        self._known_tokens = self._setup.shared_tokens

    def _measure(self, reply: ChatReply, began: float) -> Measurement:
        prompt, output = reply.usage["prompt_tokens"], reply.usage.get("completion_tokens") or 0
        times = reply.piece_seconds or [reply.seconds]
        streamed = times[-1] - times[0]
        return Measurement(
            began=began,
            session=self._session,
            replica=reply.replica,
            first_token=times[0],
            stall=max((later - earlier for earlier, later in pairwise(times)), default=0),
            speed=(output - 1) / streamed if streamed and output > 1 else None,
            prompt_tokens=prompt,
            cached_tokens=reply.cached,
            ideal_cached_tokens=min(self._known_tokens, prompt),
            output_tokens=output,
        )
