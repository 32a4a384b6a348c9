"""Slurm: one job for all replicas. It uses an environment on a shared disk, and no container."""

import shlex

from serving.launch.entry import KEY_VARIABLE, is_loopback
from serving.plan.arguments import DIST_PORT
from serving.render.deployment import ENTRY, NAME, PLACEMENT, UNTIL_HEALTHY, Deployment


def slurm_script(deployment: Deployment) -> str:
    plan, host = deployment.plan, deployment.worker_host
    words = [*deployment.command[len(ENTRY) :], "--host", host, "--port", str(deployment.port)]
    quoted = [
        '"$SLURM_SUBMIT_DIR/placement.json"' if w == PLACEMENT else shlex.quote(w) for w in words
    ]
    flags = "".join(f" \\\n            {w}" if w.startswith("--") else f" {w}" for w in quoted)
    among = f' \\\n            --node-rank "$rank" --dist-init-addr "$head:{DIST_PORT}"' * (
        plan.nodes > 1
    )
    exports = [
        f"export {name}={shlex.quote(value)}" for name, value in deployment.environment.items()
    ]
    router = [
        "(",
        f'    for url in "${{urls[@]}}"; do {UNTIL_HEALTHY}; done',
        f'    exec {shlex.join(deployment.router_command(deployment.host))} "${{urls[@]}}"',
        ") &",
    ]
    lines = [
        "#!/usr/bin/env bash",
        "# Install SGLang and, with --no-deps, the wheel beside this file. Then:",
        "#   SGLANG_PYTHON=ITS/bin/python sbatch serve.sbatch",
        "# shellcheck disable=SC2016  # A $ in a quoted path is meant to stay one.",
        f"#SBATCH --job-name={NAME}",
        f"#SBATCH --nodes={plan.nodes * deployment.replicas}",
        f"#SBATCH --gpus-per-node={deployment.gpus_per_node}",
        "#SBATCH --exclusive",
        "#SBATCH --mem=0",
        "set -euo pipefail",
        ': "${SGLANG_PYTHON:?name the Python that has SGLang}"',
        *(
            []
            if is_loopback(host)
            else [f': "${{{KEY_VARIABLE}:?any address but loopback needs a key}}"']
        ),
        *exports,
        'mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")',
        "trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT",
        "urls=()",
        f"for ((first = 0; first < ${{#nodes[@]}}; first += {plan.nodes})); do",
        "    head=${nodes[first]}",
        f'    urls+=("http://$head:{deployment.port}")',
        f"    for ((rank = 0; rank < {plan.nodes}; rank++)); do",
        '        srun --nodes=1 --ntasks=1 --nodelist="${nodes[first + rank]}" --export=ALL \\',
        f'            "$SGLANG_PYTHON" {shlex.join(ENTRY[1:])}{flags}{among} &',
        "    done",
        "done",
        *(router if deployment.replicas > 1 else []),
        'echo "Serving on ${urls[*]}"',
        "# When any part ends, so does the job: the other GPUs would only idle.",
        "wait -n",
    ]
    return "\n".join(lines) + "\n"
