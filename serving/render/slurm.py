"""Renders one Slurm job for all replicas. It uses an environment on a shared disk, and no image."""

import shlex

from serving import router
from serving.launch.entry import KEY_VARIABLE, is_loopback
from serving.plan.arguments import DIST_PORT
from serving.render.deployment import ENTRY, NAME, PLACEMENT, ROUTER_PORT, Deployment

_NEXT_LINE = " \\\n            "
_END_CHILDREN = "trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT"


def slurm_script(deployment: Deployment) -> str:
    plan, routed = deployment.plan, deployment.replicas > 1
    packages = "the wheel beside this file"
    if routed:
        packages += f" and {' '.join(router.REQUIREMENTS)}"
    lines = [
        "#!/usr/bin/env bash",
        f"# Install SGLang and, with --no-deps, {packages}. Then:",
        "#   SGLANG_PYTHON=ITS/bin/python sbatch serve.sbatch",
        "# shellcheck disable=SC2016  # A $ in a quoted path is meant to stay one.",
        "# shellcheck disable=SC2317,SC2329  # One function is called through another.",
        f"#SBATCH --job-name={NAME}",
        f"#SBATCH --nodes={plan.nodes * deployment.replicas}",
        f"#SBATCH --gpus-per-node={plan.gpus_per_node}",
        "#SBATCH --exclusive",
        "#SBATCH --mem=0",
        *(["#SBATCH --no-kill"] if routed else []),
        "set -euo pipefail",
        ': "${SGLANG_PYTHON:?name the Python that has SGLang}"',
    ]
    if not is_loopback(deployment.worker_host):
        lines.append(f': "${{{KEY_VARIABLE}:?any address but loopback needs a key}}"')
    for name, value in deployment.environment.items():
        lines.append(f"export {name}={shlex.quote(value)}")
    lines += [
        'mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")',
        "",
        "# Runs the replica that begins at node $1. When one of its nodes ends, so do the others.",
        "replica() {",
        f"    {_END_CHILDREN}",
        f"    for ((rank = 0; rank < {plan.nodes}; rank++)); do",
        '        srun --nodes=1 --ntasks=1 --nodelist="${nodes[$1 + rank]}" --export=ALL \\',
        f'            "$SGLANG_PYTHON" {shlex.join(ENTRY[1:])}{_server_flags(deployment)} &',
        "    done",
        "    wait -n",
        "}",
        "",
    ]
    if routed:
        lines += _fleet(deployment)
    else:
        lines += [f'echo "Serving on http://${{nodes[0]}}:{deployment.port}"', "replica 0"]
    return "\n".join(lines) + "\n"


def _fleet(deployment: Deployment) -> list[str]:
    start_router = f'"$SGLANG_PYTHON" {shlex.join(deployment.router_command[1:])} "${{urls[@]}}"'
    return [
        "# Runs a command, and starts it again whenever it ends, $1 times in all.",
        "keep() {",
        f"    {_END_CHILDREN}",
        "    for ((start = 0; start < $1; start++)); do",
        '        "${@:2}" &',
        "        wait $! || sleep 1",
        "    done",
        "}",
        "",
        "# Without the router, the replicas would load for nothing.",
        '"$SGLANG_PYTHON" -c "import smg"',
        _END_CHILDREN,
        "urls=() replicas=()",
        f"for ((first = 0; first < ${{#nodes[@]}}; first += {deployment.plan.nodes})); do",
        f'    urls+=("http://${{nodes[first]}}:{deployment.port}")',
        '    keep 3 replica "$first" &',
        "    replicas+=($!)",
        "done",
        f"keep 1000 {start_router} &",
        f'echo "The router is on ${{nodes[0]}}, port {ROUTER_PORT}."',
        'wait "${replicas[@]}"',
        'echo "Every replica has ended three times." >&2',
        "exit 1",
    ]


def _server_flags(deployment: Deployment) -> str:
    """Quotes the server's arguments for the shell, with one flag on each line."""
    words = deployment.command[len(ENTRY) :]
    words += ["--host", deployment.worker_host, "--port", str(deployment.port)]
    text = ""
    for word in words:
        quoted = '"$SLURM_SUBMIT_DIR/placement.json"' if word == PLACEMENT else shlex.quote(word)
        text += _NEXT_LINE if quoted.startswith("--") else " "
        text += quoted
    if deployment.plan.nodes > 1:
        text += f'{_NEXT_LINE}--node-rank "$rank" --dist-init-addr "${{nodes[$1]}}:{DIST_PORT}"'
    return text
