"""Getting a GGUF file: from a path, or from the Hugging Face Hub."""

import hashlib
import os
import sys
import tempfile
from pathlib import Path

from agent.errors import ModelError, UsageError

DEFAULT_REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
_SOURCE_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_TEMPLATE = Path(__file__).parent / "smollm2.jinja"


def obtain(source: str, cache: Path) -> Path:
    """Returns the path of a GGUF file, which is downloaded or converted if need be.

    `source` is a path, OWNER/REPO/FILE.gguf, or the OWNER/REPO of a SmolLM2 model.
    """
    path = Path(source).expanduser()
    if path.is_file():
        return _checked(path.resolve())
    parts = source.split("/")
    on_hub = not source.startswith(("/", ".", "~")) and len(parts) >= 2
    if on_hub and len(parts) > 2 and source.endswith(".gguf") and not os.path.isdir(parts[0]):
        return _checked(_download("/".join(parts[:2]), "/".join(parts[2:])))
    if on_hub and len(parts) == 2 and not source.endswith(".gguf"):
        return _converted(source, cache)
    raise UsageError(
        f"There is no file at {source}. Write --model local, local:PATH.gguf "
        "or local:OWNER/REPO/FILE.gguf."
    )


def _checked(path: Path) -> Path:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise UsageError(f"{path} is not a GGUF file. Name one, or use plain --model local.")
    return path


def _converted(repository: str, cache: Path) -> Path:
    template = _TEMPLATE.read_text(encoding="utf-8")
    # The file embeds the template, so a new template needs a new file.
    stem = f"{repository.replace('/', '--')}-Q8_0"
    target = cache / "models" / f"{stem}-{hashlib.sha256(template.encode()).hexdigest()[:8]}.gguf"
    if target.exists():
        return target
    from agent.model.local.convert import convert

    print(f"Fetching {repository} from the Hugging Face Hub. This happens once.", file=sys.stderr)
    files = [_download(repository, name) for name in _SOURCE_FILES]
    print("Converting it for llama.cpp.", file=sys.stderr)
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=target.parent) as staging:
        convert(files[0].parent, Path(staging) / target.name, template)
        for outdated in target.parent.glob(f"{stem}-*.gguf"):
            outdated.unlink()
        (Path(staging) / target.name).replace(target)
    return target


def _download(repository: str, name: str) -> Path:
    """Downloads a file, with the Hub's progress bar on stderr. A cut download is resumed."""
    from huggingface_hub import hf_hub_download

    from agent.config.proxies import tolerate_proxy_variables

    tolerate_proxy_variables()
    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:
        cause = str(error).strip().splitlines()[0] if str(error).strip() else repr(error)
        raise ModelError(
            f"Cannot download {name} of {repository}: {cause}\n"
            "Check the name and the network, or name a file: --model local:PATH.gguf."
        ) from None
