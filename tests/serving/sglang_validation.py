"""Run by SGLang's Python: its own validation and pool sizing of each case on stdin.

The GPU is pretended. SGLang is told its memory, and how much of that the weights leave free.
"""

import gc
import json
import os
import sys
from types import SimpleNamespace
from unittest import mock

import torch
from sglang.srt import runtime_context
from sglang.srt.arg_groups import memory_hook
from sglang.srt.configs.model_config import ModelConfig
from sglang.srt.distributed.utils import get_pp_indices
from sglang.srt.layers.dcp.layout import set_dsa_shards_index_k
from sglang.srt.mem_cache import kv_cache_configurator
from sglang.srt.model_executor.model_runner_components.layer_setup import resolve_layer_indices
from sglang.srt.model_executor.model_runner_components.spec_aux_hidden_state import (
    resolve_spec_aux_hidden_state_config,
)
from sglang.srt.server_args import prepare_server_args
from sglang.srt.speculative.spec_info import SpeculativeAlgorithm

GIB = 2**30
CAPABILITIES = {"h100": (9, 0), "h200": (9, 0), "b200": (10, 0), "b300": (10, 3), "gb300": (10, 3)}


def stage_pools(arguments, case, stage):
    """Sizes the pools of one PP stage, as its model runner does once the weights are loaded."""
    ranks = runtime_context.SpawnRanks(world_rank=stage * arguments.tp_size, gpu_id=0)
    runtime_context.reset_context()
    runtime_context.publish(arguments, role="scheduler", ranks=ranks)
    parallel = runtime_context.get_parallel()
    config = ModelConfig.from_server_args(arguments)
    start, end = get_pp_indices(config.num_hidden_layers, stage, parallel.pp_size)
    model = SimpleNamespace(start_layer=start, end_layer=end)
    algorithm = SpeculativeAlgorithm.from_string(runtime_context.get_spec().speculative_algorithm)
    target = {"model_config": config, "is_draft_worker": False}
    assert runtime_context.get_model().kv_cache_dtype == "fp8_e4m3"
    sizer = kv_cache_configurator.KVCacheConfigurator(
        **target,
        device="cuda",
        gpu_id=0,
        attn_dp_size=parallel.attn_dp_size,
        pp_size=parallel.pp_size,
        pp_group=SimpleNamespace(is_last_rank=stage == parallel.pp_size - 1),
        model=model,
        server_args=arguments,
        kv_cache_dtype=torch.float8_e4m3fn,
        model_dtype=config.dtype,
        page_size=runtime_context.get_schedule().page_size,
        sliding_window_size=None,
        spec_algorithm=algorithm,
        post_capture_kv_active=False,
        spec_aux_config=resolve_spec_aux_hidden_state_config(
            **target, server_args=arguments, spec_algorithm=algorithm
        ),
        is_hybrid_swa=False,
        is_hybrid_swa_compress=False,
        use_mla_backend=True,
        layer_info=resolve_layer_indices(**target, model=model),
        forward_stream=None,
        req_to_token_pool=None,
        sampling_params_pool=None,
        token_to_kv_pool_allocator=None,
        memory_pool_config=None,
    )
    total, free = case["mib"] / 1024, case["mib"] / 1024 - case["weights"] / GIB
    with (
        mock.patch.object(kv_cache_configurator, "get_available_gpu_memory", return_value=free),
        mock.patch.object(type(parallel), "world_group", mock.Mock()),
        mock.patch.object(torch.distributed, "all_reduce"),
    ):
        sizes, _ = sizer._resolve_memory_pool_config(total)
    group = {
        "tokens": sizer.logical_token_capacity(max_total_num_tokens=sizes.max_total_num_tokens),
        "slots": runtime_context.get_schedule().max_mamba_cache_size,
        "requests": sizes.max_running_requests,
    }
    return {name: size * parallel.attn_dp_size for name, size in group.items()}


def verdict(case):
    amd = case["gpu"] == "mi355x"
    major, minor = (9, 5) if amd else CAPABILITIES[case["gpu"]]
    facts = dict.fromkeys(("is_sm100", "is_blackwell", "is_sm100_or_sm110"), major == 10)
    facts |= dict.fromkeys(("is_sm90", "is_hopper_with_cuda_12_3"), major == 9 and not amd)
    facts |= {"is_cuda": not amd, "has_flashinfer": not amd, "is_hip": amd, "is_gfx95": amd}
    facts |= {"device_sm": major * 10 + minor, "device_capability": (major, minor)}
    with (
        runtime_context.override_platform(**facts),
        mock.patch.object(torch.cuda, "get_device_capability", lambda *_: (major, minor)),
        mock.patch.object(memory_hook, "get_device_memory_capacity", lambda *_: case["mib"]),
        mock.patch.dict(os.environ, case["env"]),
    ):
        try:
            arguments = prepare_server_args([*case["argv"], "--device", "cuda"])
            arguments.resolve_once()
            arguments.check_server_args()
        except (Exception, SystemExit) as error:
            return {"objection": repr(error)}
        stages = [stage_pools(arguments, case, stage) for stage in range(arguments.pp_size)]
        runtime_context.reset_context()
    # SGLang's stages agree on the least.
    return {"objection": None} | {name: min(s[name] for s in stages) for name in stages[0]}


if __name__ == "__main__":
    set_dsa_shards_index_k()  # K3.1's attention layers do this when they are built.
    gc.freeze()  # Each sizing collects garbage, which would go through all the modules.
    verdicts = [verdict(case) for case in json.load(sys.stdin)]
    gc.unfreeze()
    with open(sys.argv[1], "w") as file:
        json.dump(verdicts, file)
