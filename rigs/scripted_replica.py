"""A scripted SGLang for tests of a fleet, with a prefix cache in which a word is a token.

`install` puts it where the real launcher finds SGLang. Files in the folder `cues` steer it:

- `fail-N`: it ends at once, if N is its first GPU.
- `hold`: a reply to the agent waits until this is gone, or until the replica is told to end.
  Meanwhile the file `held-PORT` exists.
- `falter`: the next reply to the agent begins and never ends. This file becomes `held-PORT`.
"""

import argparse
import json
import os
import signal
import sys
import threading
import time
import zlib
from pathlib import Path
from typing import Any

from rigs.script import Raw, Reply, call, calling, http_error
from rigs.scripted_model import Received, ScriptedModel, _Handler
from serving.operate.warm import _common_prefix

MODEL = "kimi-k3.1-pro"
_CUES_VARIABLE = "SCRIPTED_REPLICA_CUES"
_STEPS = 3


def install(folder: Path, cues: Path) -> dict[str, str]:
    """Writes a package named sglang, and returns the variables that make Python use it."""
    (folder / "sglang").mkdir(parents=True)
    cues.mkdir()
    (folder / "sglang/__init__.py").touch()
    (folder / "sglang/launch_server.py").write_text(f"from {__name__} import main\nmain()\n")
    return {"PYTHONPATH": f"{folder}:{Path(__file__).parents[1]}", _CUES_VARIABLE: str(cues)}


class ScriptedReplica(ScriptedModel):
    def __init__(self, key: str | None, port: int, cues: Path) -> None:
        super().__init__(key, strict=False, port=port)
        self.RequestHandlerClass = _ReplicaHandler
        self.improvise = self._reply
        self.draining = threading.Event()
        self.busy: list[object] = []
        self._cues = cues
        self._sequences: list[list[int]] = []
        self._served: list[tuple[int, int]] = []
        facts = {"model_path": MODEL, "served_model_name": MODEL, "page_size": 1}
        self.pages |= {"/server_info": facts, "/model_info": facts}

    def use_cache(self, prompt: list[int], reply: list[int]) -> int:
        """Returns how many of the prompt's tokens were cached."""
        cached = max((len(_common_prefix(prompt, known)) for known in self._sequences), default=0)
        self._sequences.append(prompt + reply)
        self._served.append((len(prompt), cached))
        return cached

    def metrics(self) -> str:
        served = list(self._served)
        return (
            f"sglang:num_requests_total {len(served)}\n"
            f"sglang:prompt_tokens_total {sum(prompt for prompt, _ in served)}\n"
            f"sglang:cached_tokens_total {sum(cached for _, cached in served)}\n"
        )

    def _reply(self, request: Received) -> Reply:
        body, text = request.body, "All is done."
        prompt = tokens_of(body["messages"])
        reply = tokens_of([{"content": text}])
        usage = (len(prompt), self.use_cache(prompt, reply), len(reply))
        if body.get("tools"):
            if (self._cues / "falter").exists():
                (self._cues / "falter").rename(self._cues / f"held-{self.server_port}")
                return Reply(text, reasoning="", fault="silence")
            self._hold()
            if sum(message["role"] == "tool" for message in body["messages"]) < _STEPS:
                return calling(call("shell", command=f"echo {len(prompt)}"), usage=usage)
        return Reply(text, reasoning="", usage=usage)

    def _hold(self) -> None:
        held = self._cues / f"held-{self.server_port}"
        while (self._cues / "hold").exists() and not self.draining.is_set():
            held.touch()
            time.sleep(0.02)
        held.unlink(missing_ok=True)


def tokens_of(messages: list[dict[str, Any]]) -> list[int]:
    words = (word for message in messages for word in str(message.get("content")).split())
    return [zlib.crc32(word.encode()) for word in words]


class _ReplicaHandler(_Handler):
    server: ScriptedReplica

    def do_GET(self) -> None:
        if self.path in ("/health", "/ready"):
            self._send_raw(Raw(503 if self.server.draining.is_set() else 200))
        elif self.path.startswith("/metrics"):
            self._send_raw(Raw(200, self.server.metrics(), "text/plain"))
        else:
            super().do_GET()

    def do_POST(self) -> None:
        self.server.busy.append(self)
        try:
            if self.path == "/v1/chat/completions" and not self.server.draining.is_set():
                super().do_POST()
            else:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self._send_raw(self.server.check_key(self._headers()) or self._answer(body))
        finally:
            self.server.busy.remove(self)

    def _answer(self, body: dict[str, Any]) -> Raw:
        if self.server.draining.is_set():
            return http_error(503, "unavailable", "The server is shutting down.")
        if self.path == "/v1/tokenize":
            return Raw(200, json.dumps({"tokens": tokens_of(body["messages"])}))
        hits = [self.server.use_cache(prompt, []) for prompt in body["input_ids"]]
        return Raw(200, json.dumps([{"meta_info": {"cached_tokens": hit}} for hit in hits]))


def main() -> None:
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int)
    parser.add_argument("--config", type=Path)
    options, _ = parser.parse_known_args()
    cues = Path(os.environ[_CUES_VARIABLE])
    if (cues / f"fail-{os.environ['CUDA_VISIBLE_DEVICES'].split(',')[0]}").exists():
        sys.exit("torch.OutOfMemoryError: CUDA out of memory.")
    key = json.loads(options.config.read_text())["api-key"] if options.config else None
    server = ScriptedReplica(key, options.port, cues)
    signal.signal(signal.SIGTERM, lambda *_: server.draining.set())
    with server:
        while server.busy or not server.draining.is_set():
            time.sleep(0.05)
