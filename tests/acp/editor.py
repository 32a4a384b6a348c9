"""An editor made of the SDK's own client, in front of the real command."""

import asyncio
import json

from acp import schema
from acp.connection import StreamDirection

from rigs.daemon_client import until


def text(words):
    return schema.TextContentBlock(text=words)


class Editor:
    def __init__(self, workspace):
        self.workspace = workspace
        self.agent = self.process = self.hello = None
        self.received = []
        """Every message as it came, in order."""
        self.asked = []
        self.answers = []
        """Ids of options, or coroutine functions. With none left, a request stays open."""
        self._accepted = 0

    def observe(self, event):
        if event.direction == StreamDirection.INCOMING:
            self.received.append(event.message)

    async def session_update(self, session_id, update, **_):
        self._accepted += 1

    async def request_permission(self, session_id, tool_call, options, **_):
        self.asked.append((tool_call, options))
        answer = self.answers.pop(0) if self.answers else await asyncio.Future()
        outcome = await answer() if callable(answer) else schema.AllowedOutcome(option_id=answer)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def new(self, folder=None, **options):
        return (await self.agent.new_session(str(folder or self.workspace), **options)).session_id

    async def say(self, session, *blocks):
        prompt = [text(block) if isinstance(block, str) else block for block in blocks]
        return await self.agent.prompt(session, prompt)

    async def check_the_sdk_took_every_update(self):
        await until(lambda: self._accepted == len(self.updates()), 5)

    async def forget(self):
        await self.check_the_sdk_took_every_update()
        self.received, self._accepted = [], 0

    def updates(self, kind=None, session=None):
        sent = [m["params"] for m in self.received if m.get("method") == "session/update"]
        updates = [p["update"] for p in sent if session in (None, p["sessionId"])]
        return [update for update in updates if kind in (None, update["sessionUpdate"])]

    def said(self, kind="agent_message_chunk", session=None):
        return "".join(u["content"].get("text", "") for u in self.updates(kind, session))

    def calls(self, session=None):
        """Each as it stands after its updates."""
        calls = {}
        for update in self.updates(session=session):
            if update["sessionUpdate"] == "tool_call":
                assert update["toolCallId"] not in calls
                calls[update["toolCallId"]] = dict(update)
            elif update["sessionUpdate"] == "tool_call_update":
                calls[update["toolCallId"]] |= update
        return list(calls.values())


def shown(call):
    return "\n".join(part.get("content", {}).get("text", "") for part in call.get("content", []))


def last_prompt(request):
    return [m["content"] for m in request.body["messages"] if m["role"] == "user"][-1]


def line(id, method, **params):
    message = {"jsonrpc": "2.0", "id": id, "method": method, "params": params}
    return json.dumps(message).encode() + b"\n"
