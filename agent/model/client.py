"""One reply from the model, with timeouts, retries and accounting."""

import asyncio
import contextlib
import copy
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import msgspec

from agent.config.settings import Effort, Settings
from agent.model import dialect
from agent.model.budget import SessionBudget
from agent.model.classify import stated_input, stated_limit
from agent.model.dialect import Change, Dialect
from agent.model.endpoint import Endpoint
from agent.model.failures import Kind, ModelFailure, RequestFailed
from agent.model.forecast import LAST_REPLY_TOKENS, Forecast
from agent.model.profiles import Profile
from agent.model.retries import RETRIES, Pace, Patience
from agent.model.stream.assembler import Assembler
from agent.model.tokens import InputEstimator, estimate_output
from agent.model.transport import Request, Transport
from agent.protocol.events import Emit, Notice, Retrying
from agent.storage.records import AssistantMessage, Charge, Record
from agent.storage.usage import Usage

if TYPE_CHECKING:
    from agent.model.subscription import Subscription
    from agent.model.web_search import WebSearch

logger = logging.getLogger(__name__)

_MIN_OUTPUT_TOKENS = 256
_SMALLEST_GUESSED_WINDOW = 4096
KIMI_IDLE_SECONDS = 60
IDLE_SECONDS = 600  # vLLM, Ollama and others send a tool call only when it is whole.
_SHARED_LIMIT = "another session with this key has met a rate limit"


class ModelClient:
    def __init__(
        self,
        endpoint: Endpoint,
        transport: Transport,
        profile: Profile,
        settings: Settings,
        *,
        pace: Pace,
        budget: SessionBudget,
    ) -> None:
        self.endpoint = endpoint
        self.profile = profile
        self.budget = budget
        self.estimator = InputEstimator()
        self.forecast = Forecast(profile.is_kimi)
        self.wants_an_hour: Callable[[], bool] = lambda: False
        """Says whether the next request asks for the longer cache lifetime."""
        self.is_unattended: Callable[[], bool] = lambda: False
        self.notices: list[str] = []
        """What the user should know of this endpoint from the start."""
        self.subscription: Subscription | None = None
        self.web_search: WebSearch | None = None
        self.for_subagents: ModelClient | None = None
        self.dialect = _first_dialect(endpoint, profile)
        self._transport = transport
        self._settings = settings
        self._pace = pace

    @property
    def window(self) -> int | None:
        return self.dialect.window

    @property
    def sees_images(self) -> bool:
        return dialect.NO_IMAGES not in self.dialect.changes

    @property
    def sees_video(self) -> bool:
        return dialect.NO_VIDEO not in self.dialect.changes

    def twin(
        self,
        settings: Settings | None = None,
        *,
        continuing: bool = False,
        effort: Effort | None = None,
        retries: int | None = None,
    ) -> "ModelClient":
        """Returns another client on the same connection.

        With `continuing`, it is for this same conversation, and keeps its token counts.
        """
        twin, settings = copy.copy(self), settings or self._settings
        limits = [limit for limit in (settings.max_retries, retries) if limit is not None]
        twin._settings = msgspec.structs.replace(
            settings, effort=effort or settings.effort, max_retries=min(limits, default=None)
        )
        twin.estimator = copy.copy(self.estimator) if continuing else InputEstimator()
        twin.forecast = self.forecast if continuing else Forecast(self.profile.is_kimi)
        twin.for_subagents = self.for_subagents and self.for_subagents.twin(settings)
        twin.wants_an_hour = lambda: False  # No later request reads what it would cache.
        return twin

    def as_sent(self, request: Request, on_trial: frozenset[Change] = frozenset()) -> Request:
        profile = self.profile
        has_lifetimes = profile.marks_cache or (profile.is_kimi and not self.subscription)
        may_be_a_fleet = self.endpoint.base_url and not self.endpoint.is_kimis
        request = replace(
            request,
            max_output=self._within_budget(request, self._output_cap(request)),
            effort=self._settings.effort if profile.takes_effort else None,
            cache_key=request.cache_key if profile.is_kimi else None,
            session=request.session if may_be_a_fleet else None,
            hour_long=has_lifetimes and self.wants_an_hour(),
            marks_cache=profile.marks_cache,
        )
        return self.dialect.apply(request, on_trial)

    def likely_usage(self, request: Request) -> Usage:
        return self.forecast.next_request(self.estimator.likely(request), self.estimator.counted)

    def may_have_overflowed(self, request: Request) -> bool:
        """Says whether a refusal that gives no cause may be due to the request's size."""
        size, known = self.estimator.at_most(request), self.dialect
        if not known.has_accepted or size < 2 * _SMALLEST_GUESSED_WINDOW:
            return False
        return not (known.is_window_certain and known.window and size < known.window)

    async def complete(
        self, request: Request, step: int, emit: Emit, record: Callable[[Record], None]
    ) -> AssistantMessage:
        """Gets one reply. It retries failed attempts, and mends refused ones where it can.

        `record` gets a Charge for each billed attempt, and the message, even an interrupted one.
        No attempt is made once the budget is spent: that raises BudgetSpent.
        """
        settings, on_trial, attempt = self._settings, frozenset[Change](), 0
        retries = settings.max_retries
        if retries is None and self.endpoint.is_embedded:  # Nothing would restart it.
            retries = RETRIES
        patience = Patience(retries, settings.retry_delay, settings.retry_timeout)
        while True:
            if retries != 0 and (wait := self._pace.wait()):
                emit(Retrying(max(attempt, 1), round(wait, 2), _SHARED_LIMIT))
                await asyncio.sleep(wait)
            attempt += 1
            sent = self.as_sent(request, on_trial)
            try:
                with self._admitted(request, record) as counting:
                    message = await self._attempt(request, sent, step, emit, counting)
            except ModelFailure as error:
                failure = error
            else:
                for notice in self.dialect.accept(sent, on_trial):
                    emit(Notice(notice))
                return message
            kind, reason = failure.kind, failure.reason(self.endpoint)
            label = self.endpoint.label
            logger.warning("Attempt %d at %s failed (%s): %s", attempt, label, kind.name, reason)
            self.dialect.has_answered |= kind is not Kind.UNREACHABLE
            try:
                change = self.dialect.suggest(failure, sent, may_guess=not self.endpoint.is_kimis)
            except ModelFailure as about_images:
                raise about_images.explain(self.endpoint) from None
            if self.dialect.lower_cap(failure, sent):
                continue
            if change and change not in on_trial:
                on_trial |= {change}
                continue
            if self._shrinks(failure, request, sent, emit):
                continue
            has_answered = self.dialect.has_answered
            if retries is None and self.is_unattended():
                patience.outlast_the_night()
                has_answered |= step > 1  # It answered an earlier process of this session.
            delay = patience.delay(failure, has_answered)
            if delay is None:
                raise await self._explained(failure, attempt)
            logger.info("Retrying in %.2f s", delay)
            if kind is Kind.RATE_LIMIT:
                self._pace.hold(delay)
            emit(Retrying(attempt, round(delay, 2), reason))
            await asyncio.sleep(delay)

    @contextlib.contextmanager
    def _admitted(
        self, request: Request, record: Callable[[Record], None]
    ) -> Iterator[Callable[[Record], None]]:
        """Asks the budget for one attempt. It yields a `record` that also counts the charge."""
        usage, price = self.likely_usage(request), self.profile.price
        likely = Charge(
            usage=usage,
            cost_usd=price.cost(usage) if price else None,
            estimated=True,
            time=round(time.time()),
            aside=True,
            subscription=bool(self.subscription),
        )
        with self.budget.admit(likely) as settle:

            def counting(entry: Record) -> None:
                if isinstance(entry, Charge):
                    settle(entry)
                    self.forecast = self.forecast.after([entry])
                record(entry)

            yield counting

    async def _explained(self, failure: ModelFailure, attempts: int) -> RequestFailed:
        detail = ""
        if self.subscription and failure.kind is Kind.QUOTA:
            detail = await self.subscription.describe()
        return failure.explain(self.endpoint, attempts, detail)

    async def _attempt(
        self,
        request: Request,
        sent: Request,
        step: int,
        emit: Emit,
        record: Callable[[Record], None],
    ) -> AssistantMessage:
        assembler, began = Assembler(emit, sent.tool_names(), request.shows), time.time()
        try:
            await self._receive(sent, assembler)
            message = assembler.complete_message(step)
            record(message)
            return message
        except ModelFailure as failure:
            failure.was_billed = bool(assembler.reported or assembler.characters)
            raise
        except asyncio.CancelledError:
            if assembler.characters:
                record(assembler.interrupted_message(step))
            raise
        finally:
            if assembler.reported:
                self.estimator.observe(request, assembler.reported.usage.input)
            if assembler.reported or assembler.characters:
                record(self._charge(request, sent.hour_long, assembler, began))

    async def _receive(self, request: Request, assembler: Assembler) -> None:
        first, idle = self._settings.first_token_timeout, self._settings.stream_idle_timeout
        idle = idle or (KIMI_IDLE_SECONDS if self.endpoint.is_kimis else IDLE_SECONDS)
        loop = asyncio.get_running_loop()
        try:
            async with (
                asyncio.timeout(first) as deadline,
                contextlib.aclosing(self._transport.stream(request)) as chunks,
            ):
                async for chunk in chunks:
                    self.dialect.has_answered = True
                    assembler.add(chunk)
                    if assembler.is_cut:
                        return
                    # Some servers send the role at once, and only then read the prompt.
                    if assembler.has_begun:
                        limit = min(idle, KIMI_IDLE_SECONDS) if assembler.finish else idle
                        deadline.reschedule(loop.time() + limit)
        except (TimeoutError, ModelFailure) as error:
            if assembler.finish:
                logger.info("The stream broke after a whole reply, so only its usage is lost")
                return
            if isinstance(error, ModelFailure):
                raise
            reason = (
                f"the stream was silent for {idle:g} s (`stream_idle_timeout`)"
                if assembler.has_begun
                else f"no token came in {first:g} s (`first_token_timeout`)"
            )
            raise ModelFailure(Kind.TRANSIENT, reason) from None

    def _charge(self, request: Request, hour_long: bool, reply: Assembler, began: float) -> Charge:
        usage, written, billed = reply.reported or (
            Usage(self.estimator.likely(request), 0, estimate_output(reply.characters)),
            None,
            None,
        )
        price, cost, saved = self.profile.price, None, 0.0
        if price:
            if written is None:
                written = usage.input - usage.cached if self.endpoint.is_moonshot else 0
            cost = price.cost(usage, written, hour_long)
            saved = round(price.cost(Usage(usage.input, 0, usage.output)) - cost, 12)
        if billed is not None and not self.profile.has_users_price:
            cost = billed
        return Charge(
            usage=usage,
            cost_usd=cost,
            estimated=reply.reported is None,
            saved_usd=saved,
            time=round(began),
            hour_long=hour_long,
            subscription=bool(self.subscription),
        )

    def _output_cap(self, request: Request) -> int | None:
        """Returns the cap on the reply's tokens, such that input and reply fit the window."""
        window, most = self.window, self.dialect.max_output
        if window is None or most is None:
            return most
        certain = window - self.estimator.at_most(request)
        # Much uncounted input leaves little certain room, though there probably is plenty.
        probable = (window - self.estimator.likely(request)) // 3
        return min(max(certain, probable, _MIN_OUTPUT_TOKENS), most)

    def _within_budget(self, request: Request, most: int | None) -> int | None:
        """Lowers the cap on a reply, so that one long step cannot take a hand-over's room."""
        if request.max_output:
            return min(request.max_output, most or request.max_output)
        if most is None or request.tool_choice == "none":  # A cut summary would lose more.
            return most
        for cap in self.budget.caps():
            price, usage = self.profile.price, self.likely_usage(request)
            if each := cap.cost(Usage(output=1), price):
                # This request and a hand-over both read the input, and the second reads the reply.
                spare = cap.left - 2 * cap.cost(usage, price) - each * LAST_REPLY_TOKENS
                tokens = int(spare / cap.cost(Usage(input=1, output=1), price))
                most = min(most, max(tokens, LAST_REPLY_TOKENS))
        return most

    def _shrinks(self, failure: ModelFailure, request: Request, sent: Request, emit: Emit) -> bool:
        """Learns the window from an overflow. Returns whether a smaller cap may now mend it."""
        if failure.kind is not Kind.OVERFLOW:
            return False
        known, size = self.dialect, self.estimator.likely(request)
        if stated := stated_limit(failure.words, sent.max_output):
            if stated < (known.window or stated + 1):
                known.window, known.is_window_certain = stated, True
                emit(Notice(f"The endpoint's window is {stated:,} tokens."))
            # Digits and some scripts take more tokens than any estimate from bytes allows.
            if counted := stated_input(failure.words, sent.max_output, stated):
                self.estimator.observe(request, size := counted)
            return size < stated and (self.as_sent(request).max_output or 0) < (
                sent.max_output or 0
            )
        if known.is_window_certain:
            return False
        guess = max(size, InputEstimator().likely(request), _SMALLEST_GUESSED_WINDOW)
        known.window = min(guess, known.window or guess)
        emit(
            Notice(f"The request was too long, so the window is taken as {known.window:,} tokens.")
        )
        return False


def _first_dialect(endpoint: Endpoint, profile: Profile) -> Dialect:
    changes = set() if profile.sees_images else {dialect.NO_IMAGES}
    # Other servers may drop a video without a word.
    if not (profile.is_kimi and endpoint.is_kimis and endpoint.transport == "direct"):
        changes |= {dialect.NO_VIDEO}
    if not profile.is_kimi:
        changes |= {dialect.ONE_SYSTEM_MESSAGE}
        changes |= {dialect.IMAGES_FROM_THE_USER} if endpoint.is_openai_style else set()
    elif endpoint.transport != "direct":
        changes |= {dialect.TOOLS_IN_FRONT}
    is_certain = profile.is_window_certain or endpoint.is_moonshot
    return Dialect(profile.window, profile.max_output, is_certain, frozenset(changes))
