"""Prepares the two models that SGLang serves on a CPU, and the settings that start them."""

import hashlib
import json
import shutil
import subprocess
import tempfile
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from serving.constants import FEATURES_VARIABLE
from serving.cpu import tiny_model

CONTEXT = 8192
RENDEZVOUS_VARIABLE = "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENIZER_FILES = ["tokenizer.json", "tokenizer_config.json"]
WEIGHT_FILES = ["config.json", "generation_config.json", "model.safetensors"]
TEMPLATE = Path(__file__).with_name("chat_template.jinja")
# The grammar of Kimi's tool calls needs its control tokens. They take the place of unused ones.
CONTROL_TOKENS = {
    "<gh_stars>": "<|open|>",
    "<issue_start>": "<|close|>",
    "<issue_closed>": "<|sep|>",
}

DOWNLOAD = """
import shutil, sys
from huggingface_hub import hf_hub_download
repository, folder, *names = sys.argv[1:]
for name in names:
    shutil.copyfile(hf_hub_download(repository, name), f"{folder}/{name}")
"""


def launch_settings(
    model: Literal["smollm2", "tiny-k3.1"],
    python: Path,
    cache: Path,
    run_folder: Path,
    tp: int = 1,
    ep: int = 1,
) -> tuple[list[str], dict[str, str]]:
    """Returns the arguments and the extra environment for `python -m sglang.launch_server`.

    The model's files are made in `cache` on first use. Call this again for every start.
    """
    _check_parallelism(model, tp, ep)
    if model == "smollm2":
        folder = _prepared(cache / model, lambda draft: _download(python, draft, WEIGHT_FILES))
        own = "--attention-backend torch_native --tool-call-parser hermes"
    else:
        folder = _prepared(cache / model, lambda draft: _write_tiny(python, draft))
        own = (
            f"--language-model-only --attention-backend {tiny_model.ATTENTION_BACKEND} "
            "--page-size 64 --max-mamba-cache-size 32 --tool-call-parser kimi_k3"
        )
    arguments, variables = common_settings(folder, model, run_folder, tp=tp, ep=ep)
    return [*arguments, *own.split()], variables


def common_settings(
    folder: Path, name: str, run_folder: Path, context: int = CONTEXT, tp: int = 1, ep: int = 1
) -> tuple[list[str], dict[str, str]]:
    """Returns the settings that any model in `folder` needs on a CPU."""
    flags = (
        f"--served-model-name {name} --tp-size {tp} --ep-size {ep} --device cpu --dtype float32 "
        f"--context-length {context} --max-total-tokens {4 * context} --max-running-requests 4 "
        "--chunked-prefill-size 2048 --mem-fraction-static 0.5 --disable-overlap-schedule "
        "--prefill-decode-interval 4 "
        "--grammar-backend xgrammar --enable-cache-report --enable-metrics --sleep-on-idle"
    )
    run_folder.mkdir(parents=True, exist_ok=True)
    variables = {
        FEATURES_VARIABLE: "cpu",
        "CUDA_VISIBLE_DEVICES": "",
        "GLOO_SOCKET_IFNAME": "lo",
        "SGLANG_HOST_IP": "127.0.0.1",
        RENDEZVOUS_VARIABLE: new_rendezvous(run_folder),
        "SGLANG_MAMBA_CONV_DTYPE": "float32",
        "TORCHDYNAMO_DISABLE": "1",
        "TRITON_INTERPRET": "1",
    }
    if tp > 1:
        # Otherwise every rank starts a thread for every core, and they fight.
        variables["OMP_NUM_THREADS"] = "1"
    return ["--model-path", str(folder), *flags.split()], variables


def new_rendezvous(run_folder: Path) -> str:
    """Names a file where ranks meet, which must be new. Over TCP they listen on every interface."""
    return f"file://{run_folder.resolve()}/rendezvous-{uuid.uuid4().hex}"


def _check_parallelism(model: str, tp: int, ep: int) -> None:
    if model == "smollm2" and (tp, ep) != (1, 1):
        raise RuntimeError("smollm2 runs at TP 1 and EP 1. Use tiny-k3.1 to try parallelism.")
    if min(tp, ep) < 1 or tiny_model.HEADS % tp or tp % ep:
        raise RuntimeError(
            f"{model} cannot run at TP {tp} and EP {ep}. "
            f"Choose a TP that divides its {tiny_model.HEADS} heads, and an EP that divides TP."
        )


def _prepared(base: Path, fill: Callable[[Path], None]) -> Path:
    """Returns a model's folder, which is filled once and named by the hash of its sources."""
    sources = repr((CONTEXT, CONTROL_TOKENS)).encode()
    sources += TEMPLATE.read_bytes() + Path(tiny_model.__file__).read_bytes()
    folder = base.resolve() / hashlib.sha256(sources).hexdigest()[:12]
    if folder.exists():
        return folder
    base.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=base) as scratch:
        draft = Path(scratch, "model")
        draft.mkdir()
        fill(draft)
        shutil.copyfile(TEMPLATE, draft / TEMPLATE.name)
        try:
            draft.rename(folder)
        except OSError:
            if not folder.exists():  # Otherwise another process finished first.
                raise
    return folder


def write_tokenizer(python: Path, folder: Path) -> None:
    """Writes SmolLM2's tokenizer, with Kimi's control tokens."""
    _download(python, folder, [])
    for name in TOKENIZER_FILES:
        text = (folder / name).read_text(encoding="utf-8")
        for unused, control in CONTROL_TOKENS.items():
            text = text.replace(unused, control)
        (folder / name).write_text(text, encoding="utf-8")


def _write_tiny(python: Path, folder: Path) -> None:
    write_tokenizer(python, folder)
    (folder / "config.json").write_text(json.dumps(tiny_model.config(CONTEXT), indent=2))
    tiny_model.write_weights(folder / "model.safetensors")


def _download(python: Path, folder: Path, extra_files: list[str]) -> None:
    """Downloads SmolLM2's tokenizer and `extra_files`, with the Hub's client in `python`."""
    command = [str(python), "-I", "-c", DOWNLOAD, SMOLLM2, str(folder)]
    result = subprocess.run(
        [*command, *TOKENIZER_FILES, *extra_files], capture_output=True, text=True, check=False
    )
    if result.returncode:
        cause = "\n".join(result.stderr.strip().splitlines()[-3:])
        raise RuntimeError(
            f"Cannot download {SMOLLM2}: {cause}\n"
            "Check the network, or set HF_ENDPOINT to a mirror of the Hugging Face Hub."
        )
