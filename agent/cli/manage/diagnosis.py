"""The checks behind `kimi-agent doctor`."""

import os
import shutil
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple

from agent.config.layers import LoadedSettings, load_settings
from agent.config.settings import Settings
from agent.errors import AgentError, ModelError, SandboxError
from agent.model.connect import check_model_settings
from agent.model.endpoint import Endpoint, MissingKey, is_local, resolve_endpoint
from agent.model.failures import Kind, ModelFailure
from agent.model.local.launch import check_installed
from agent.model.probe import ask_for_a_token, served_models
from agent.sandbox.backends.docker.engine import connect, is_podman
from agent.sandbox.backends.docker.image import DEFAULT_IMAGE, inspect_image, missing_image
from agent.sandbox.backends.select import choose_backend
from agent.sandbox.sandbox import Sandbox
from agent.sandbox.spec import SandboxSpec
from agent.storage.log_file import open_log_file
from agent.storage.paths import Home, check_writable, unwritable


class Finding(NamedTuple):
    verdict: Literal["ok", "note", "FAIL"]
    subject: str
    detail: str
    exit_code: int = 0


def _failed(subject: str, error: AgentError) -> Finding:
    return Finding("FAIL", subject, str(error), error.exit_code)


async def diagnose(
    home: Home, workspace: Path, flags: Mapping[str, Any], trust: bool
) -> AsyncIterator[Finding]:
    yield _check_log_file(home.log_file)
    try:
        loaded = load_settings(home, workspace, flags, trust=trust)
        check_writable(home.sessions)
    except AgentError as error:
        yield _failed("settings", error)
        return
    yield Finding("ok", "settings", str(home.settings_file))
    for notice in loaded.notices:
        yield Finding("note", "settings", notice)
    if loaded.settings.checkpoints and not shutil.which("git"):
        remedy = "Checkpoints need git on this machine. Install it, or set `checkpoints` to false."
        yield Finding("FAIL", "git", remedy, AgentError.exit_code)
    for finding in await _check_model(loaded.settings, home):
        yield finding
    docker_findings, can_start = _check_docker(loaded)
    for finding in docker_findings:
        yield finding
    if can_start:
        yield await _check_sandbox(loaded, home, workspace)


def _check_log_file(path: Path) -> Finding:
    try:
        os.close(open_log_file(path))
    except OSError as error:
        return Finding("note", "log", str(unwritable(path, error)))
    except AgentError as error:
        return Finding("note", "log", f"Nothing is logged to {path}. {error}")
    return Finding("ok", "log", str(path))


async def _check_model(settings: Settings, home: Home) -> list[Finding]:
    try:
        check_model_settings(settings, home)
        if is_local(settings.model_id):
            check_installed()
            return [Finding("ok", "model", "The local model's packages are installed.")]
        endpoint = resolve_endpoint(settings, home)
        reached = await _reach(endpoint)
    except MissingKey as error:
        return [_failed("key", error), Finding("note", "endpoint", "Not tried without a key.")]
    except AgentError as error:
        cause = error.__cause__
        refused_key = isinstance(cause, ModelFailure) and cause.kind is Kind.KEY
        return [_failed("key" if refused_key else "endpoint", error)]
    key = f"From {endpoint.key_origin}." if endpoint.key else "None of kimi-agent's is needed."
    return [reached, Finding("ok", "key", key)]


async def _reach(endpoint: Endpoint) -> Finding:
    models = []
    try:
        if endpoint.transport == "direct":
            models = await served_models(endpoint)
    except ModelError as error:
        if (
            not isinstance(error.__cause__, ModelFailure)
            or error.__cause__.kind is not Kind.NOT_FOUND
        ):
            raise
    if not models:
        await ask_for_a_token(endpoint)
    elif endpoint.model not in models:
        return Finding(
            "note",
            "endpoint",
            f"{endpoint.label} answers, but does not list {endpoint.model}.\n"
            f"If requests fail, set --model to one of: {', '.join(models[:10])}.",
        )
    return Finding("ok", "endpoint", f"{endpoint.label} serves {endpoint.model}.")


def _check_docker(loaded: LoadedSettings) -> tuple[list[Finding], bool]:
    """Returns the findings, and whether a sandbox can be tried without a build."""
    settings = loaded.settings
    if settings.sandbox not in ("auto", "docker", "podman"):
        return [], True
    try:
        client = connect(settings.sandbox)
    except SandboxError as error:
        if settings.sandbox != "auto" or loaded.image:
            return [_failed("Docker", error)], False
        return [Finding("note", "Docker", str(error))], True
    name = "Podman" if is_podman(client) else "Docker"
    engine = Finding("ok", name, f"Engine {client.version().get('Version')}.")
    image = loaded.image or DEFAULT_IMAGE
    if not isinstance(image, str):
        return [
            engine,
            Finding("ok", "image", f"Built when needed, from {image.dockerfile}."),
        ], False
    if inspect_image(client, image):
        return [engine, Finding("ok", "image", image)], True
    if loaded.image:
        return [engine, _failed("image", missing_image(image))], False
    remedy = "Not built yet. The first run builds it, or run `kimi-agent sandbox build`."
    return [engine, Finding("note", "image", remedy)], False


async def _check_sandbox(loaded: LoadedSettings, home: Home, workspace: Path) -> Finding:
    spec = SandboxSpec(
        workspace, loaded.image, read_only=True, private_folders=home.private_folders
    )
    try:
        backend = choose_backend(loaded.settings.sandbox, spec, home.cache, lambda *_: None)
        sandbox = Sandbox(backend, spec)
        try:
            await sandbox.ready()
        finally:
            await sandbox.close()
    except AgentError as error:
        return _failed("sandbox", error)
    if not sandbox.backend.isolated:
        return Finding("note", "sandbox", "None: commands can reach all your files and keys.")
    if "git" not in sandbox.programs:
        return Finding("note", "sandbox", sandbox.backend.missing_program("git"))
    programs = ", ".join(sorted(sandbox.programs))
    return Finding("ok", "sandbox", f"{sandbox.backend.name} starts, with {programs}.")
