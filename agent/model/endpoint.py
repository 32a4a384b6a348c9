"""Chooses the endpoint's URL, transport and key from the settings."""

import importlib.util
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from agent.config.credentials import check_key, saved_key
from agent.config.settings import Settings
from agent.errors import UsageError
from agent.storage.paths import Home

MOONSHOT_URL = "https://api.moonshot.ai/v1"
MOONSHOT_CHINA_URL = "https://api.moonshot.cn/v1"
_MOONSHOT_HOSTS = ("api.moonshot.ai", "api.moonshot.cn")
SUBSCRIPTION_URL = "https://api.kimi.com/coding/v1"
_OLLAMA_URL = "http://localhost:11434"
# LiteLLM's providers that take a request as it is.
_OPENAI_STYLE = ("hosted_vllm", "moonshot", "openrouter")


@dataclass(frozen=True)
class Endpoint:
    model: str
    """The model's name, spelled as the transport wants it."""
    transport: Literal["direct", "litellm"]
    base_url: str | None
    """The server's URL. With None, LiteLLM's provider chooses it."""
    key: str | None = field(default=None, repr=False)
    key_origin: str | None = None
    name: str | None = None
    """That of its [models.NAME] table."""
    is_embedded: bool = False

    @property
    def provider(self) -> str:
        return self.model.partition("/")[0] if self.transport == "litellm" else ""

    @property
    def served_name(self) -> str:
        return self.model.partition("/")[2] if self.provider else self.model

    @property
    def is_openai_style(self) -> bool:
        return self.transport == "direct" or self.provider in _OPENAI_STYLE

    @property
    def lists_models(self) -> bool:
        return bool(self.base_url) and (self.is_openai_style or self.provider == "openai")

    @property
    def is_subscription(self) -> bool:
        return is_subscription(self.base_url)

    @property
    def is_kimis(self) -> bool:
        """Whether it is a service of Moonshot's own, whose ways are known."""
        return self.is_moonshot or self.is_subscription

    @property
    def is_moonshot(self) -> bool:
        return is_moonshot(self.base_url)

    @property
    def label(self) -> str:
        return self.base_url or f"the provider of {self.model}"


class MissingKey(UsageError):
    error_kind = "credentials"


def is_local(model: str) -> bool:
    return model == "local" or model.startswith("local:")


def is_moonshot(url: str | None) -> bool:
    parts = urlsplit(url or "")
    return parts.scheme == "https" and parts.hostname in _MOONSHOT_HOSTS


def is_subscription(url: str | None) -> bool:
    """Goes by the path, which a company's gateway keeps too."""
    return urlsplit(url or "").path == urlsplit(SUBSCRIPTION_URL).path


def resolve_endpoint(settings: Settings, home: Home) -> Endpoint:
    model, transport, base_url = route(settings)
    key, key_origin = _find_key(settings, home, base_url)
    name = settings.model if settings.named else None
    if key is None and is_moonshot(base_url):
        raise MissingKey(
            "There is no key for Moonshot. Run `kimi-agent login` or set MOONSHOT_API_KEY; "
            "or for a Kimi subscription, run `kimi-agent login --subscription`; "
            "or name your own server with --base-url; or try `--model local`."
        )
    if key is None and base_url == SUBSCRIPTION_URL:
        raise MissingKey(
            "There is no key for the Kimi subscription. Run `kimi-agent login --subscription`."
        )
    return Endpoint(model, transport, base_url, key, key_origin, name)


def route(settings: Settings) -> tuple[str, Literal["direct", "litellm"], str | None]:
    """Returns the model's name on the wire, the transport and the URL."""
    model, base_url = settings.model_id, settings.base_url
    if base_url and is_subscription(f"{base_url.removesuffix('/v1')}/v1"):
        base_url = f"{base_url.removesuffix('/v1')}/v1"
        model = model.removeprefix("kimi-") if model.startswith("kimi-k3") else model
    provider, slash, rest = model.partition("/")
    # Beside a URL, `moonshotai/Kimi-K3.1-Pro` is a served name and `anthropic/x` is a provider.
    has_provider = bool(slash) and (base_url is None or _is_litellm_provider(provider))
    transport = settings.transport or ("litellm" if has_provider else "direct")
    if base_url is None and (not has_provider or provider == "moonshot"):
        base_url = MOONSHOT_URL
    if base_url and not urlsplit(base_url).path and not (has_provider and transport == "litellm"):
        base_url += "/v1"
    if transport == "litellm" and has_provider and provider in ("ollama", "ollama_chat"):
        # LiteLLM's `ollama` route has no tool calls.
        root = base_url or os.environ.get("OLLAMA_API_BASE") or _OLLAMA_URL
        model, base_url = f"ollama_chat/{rest}", root.rstrip("/").removesuffix("/v1")
    elif transport == "litellm" and not has_provider:
        # This route changes requests least.
        model = f"hosted_vllm/{model}"
    elif transport == "direct" and has_provider and provider == "moonshot":
        model = rest
    elif transport == "direct" and base_url is None:
        raise UsageError(f"The direct transport needs --base-url to reach {model}.")
    return model, transport, base_url


def _find_key(
    settings: Settings, home: Home, base_url: str | None
) -> tuple[str | None, str | None]:
    if settings.named and (own := settings.named.key_env):
        if key := check_key(os.environ.get(own, ""), own):
            return key, own
        raise MissingKey(f"{own} is not set, and [models.{settings.model}] takes its key from it.")
    # With several endpoints, a key for "whichever is in use" would reach them all.
    variables = [] if settings.named and settings.named.has_endpoint else ["KIMI_AGENT_API_KEY"]
    if is_moonshot(base_url):
        variables.append("MOONSHOT_API_KEY")
    for variable in variables:
        if key := check_key(os.environ.get(variable, ""), variable):
            return key, variable
    if base_url and (saved := saved_key(home, base_url)):
        return check_key(saved, str(home.credentials_file)), "`kimi-agent login`"
    return None, None


def _is_litellm_provider(name: str) -> bool:
    """Looks the name up in LiteLLM's folders, because importing LiteLLM takes seconds."""
    spec = importlib.util.find_spec("litellm")
    if not (name and spec and spec.origin):
        return False
    return name == "ollama_chat" or name in os.listdir(Path(spec.origin).parent / "llms")
