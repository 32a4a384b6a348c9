"""What the rendered files ask of Kubernetes, and their scripts run by a real shell."""

import json
import os
import subprocess

import psutil
import pytest

from serving.plan.planner import make_plan
from tests.harness import wait_until, write_files
from tests.serving.deploy.rendering import COMMIT, PINNED, manifests, rendered, running, templates
from tests.serving.plans import plan_inputs

RDMA = "rdma/rdma_shared_device_a"


def kubernetes(cli, gpu, count, *options):
    common = ["--format", "kubernetes", "--force", "--base-image", "base", *PINNED]
    return manifests(rendered(cli, "--gpu", gpu, "--count", count, *common, *options)[1])


def selects(selector, template):
    labels = template["metadata"]["labels"]
    return selector["matchLabels"].items() <= labels.items() and all(
        labels[rule["key"]] in rule["values"] for rule in selector.get("matchExpressions", [])
    )


def test_pods_ask_for_what_they_use_and_a_drain_takes_one_at_a_time(cli):
    found = kubernetes(cli, "h200", 16, "--replicas", 2, "--load-time", 10_000)
    pinned = make_plan(plan_inputs("h200", 16)).host_bytes_per_node
    replicas, routers = (budget["spec"] for budget in found["PodDisruptionBudget"])
    for template in templates(found):
        (container,) = template["spec"]["containers"]
        asked = container["resources"]["requests"]
        (shared,) = (v["emptyDir"] for v in template["spec"]["volumes"] if v["name"] == "shm")
        memory = int(asked["memory"].removesuffix("Gi")) - int(shared["sizeLimit"][:-2])
        assert memory * 2**30 > pinned > 0 and int(asked["cpu"]) > 8
        assert container["resources"]["limits"] == {"nvidia.com/gpu": "8", RDMA: "1"}
        assert selects(replicas["selector"], template) and replicas["maxUnavailable"] == 1
        assert not selects(routers["selector"], template)
    start = templates(found)[0]["spec"]["containers"][0]["startupProbe"]
    assert start["periodSeconds"] * start["failureThreshold"] >= 10_000
    others = [found[kind][0]["spec"]["template"] for kind in ("Deployment", "Job")]
    assert [selects(routers["selector"], template) for template in others] == [True, False]
    for pod in (template["spec"] for template in [*templates(found), *others]):
        for container in [*pod.get("initContainers", []), *pod["containers"]]:
            assert {"cpu", "memory"} <= container["resources"]["requests"].keys()


@pytest.mark.parametrize(
    ("hardware", "devices", "imex"),
    [
        ("b300 8", {"nvidia.com/gpu": "8"}, False),
        ("gb300 8 --rdma none", {"nvidia.com/gpu": "4"}, True),
        ("mi355x 16 --rdma a.com/efa=32", {"amd.com/gpu": "8", "a.com/efa": "32"}, False),
    ],
)
def test_links_between_nodes_are_asked_for_only_where_needed(cli, hardware, devices, imex):
    found = kubernetes(cli, *hardware.split())
    channels = [d["spec"]["channel"] for d in found.get("ComputeDomain", [])]
    assert len(channels) == imex
    for pod in (template["spec"] for template in templates(found)):
        resources, claims = pod["containers"][0]["resources"], pod.get("resourceClaims", [])
        assert resources["limits"] == devices
        assert resources.get("claims", []) == [{"name": claim["name"]} for claim in claims]
        assert [claim["resourceClaimTemplateName"] for claim in claims] == [
            channel["resourceClaimTemplate"]["name"] for channel in channels
        ]


def test_there_are_two_routers_with_the_replicas_key_and_a_client_stays_with_one(cli):
    found = kubernetes(cli, "b300", 8, "--replicas", 2)
    routers, service = found["Deployment"][0]["spec"], found["Service"][0]["spec"]
    (container,) = routers["template"]["spec"]["containers"]
    (key,) = (entry for entry in container["env"] if entry["name"] == "KIMI_SERVE_KEY")
    assert routers["replicas"] == 2 and key in templates(found)[0]["spec"]["containers"][0]["env"]
    assert service["selector"] == routers["template"]["metadata"]["labels"]
    assert service["sessionAffinity"] == "ClientIP"


@pytest.mark.extended
def test_replicas_wait_until_the_job_has_every_repository(cli, workspace):
    found = kubernetes(cli, "mi355x", 8, "--storage-class", "shared")
    claim = found["PersistentVolumeClaim"][0]["spec"]
    assert int(claim["resources"]["requests"]["storage"][:-2]) * 2**30 > 1_561_217_377_280
    assert claim["storageClassName"] == "shared"
    (job,) = found["Job"][0]["spec"]["template"]["spec"]["containers"]
    (wait,) = templates(found)[1]["spec"]["initContainers"]
    # Here the wait ends in place of sleeping, and a download fails when it is told to.
    hf = '#!/bin/sh\necho "$*" >> calls; test "$2" != "$FAILING"'
    write_files(workspace, {"hf": hf, "sleep": "#!/bin/sh\nkill $PPID"})
    for name in ("hf", "sleep"):
        (workspace / name).chmod(0o755)

    def succeeds(container, failing=""):
        command = [word.replace("$$", "$") for word in container["command"]]
        env = {"PATH": f"{workspace}:{os.environ['PATH']}", "HF_HOME": ".", "FAILING": failing}
        return subprocess.run(command, cwd=workspace, env=env).returncode == 0

    draft = "RadixArk/Kimi-K3.1-Dflash2-Preview"
    assert not succeeds(job, failing=draft) and not succeeds(wait)
    assert succeeds(job) and succeeds(wait)
    assert (workspace / "calls").read_text().splitlines()[2:] == [
        f"download {name} --revision {COMMIT}" for name in ("moonshotai/Kimi-K3.1-Pro", draft)
    ]
    newer = kubernetes(cli, "mi355x", 8, "--revision", "cd" * 20)
    assert newer["Job"][0]["metadata"] != found["Job"][0]["metadata"]
    assert not succeeds(templates(newer)[0]["spec"]["initContainers"][0])


def test_weights_in_a_folder_need_no_download(cli):
    found = kubernetes(cli, "h200", 16, "--weights", "/w", "--no-speculation")
    pod = templates(found)[0]["spec"]
    assert "Job" not in found and not pod["initContainers"]
    assert {"name": "weights", "mountPath": "/w"} in pod["containers"][0]["volumeMounts"]


def test_a_bad_resource_is_refused_and_nothing_is_written(cli, workspace):
    refused = cli("serve", "render", "--gpu", "h200", "--count", 16, *PINNED, "--rdma", "ib=0")
    assert refused.code == 2 and "--rdma takes" in refused.stderr and not os.listdir(workspace)


@pytest.mark.parametrize("replicas", [1, 3])
def test_only_a_fleet_is_watched_for_its_routers(cli, replicas):
    options = ["--format", "monitoring", "--replicas", replicas, *PINNED]
    _, files = rendered(cli, "--gpu", "b300", "--count", 8, *options)
    panels = json.loads(files["dashboard.json"])["panels"]
    assert len({str(panel["gridPos"]) for panel in panels}) == len(panels)
    for name in ("dashboard.json", "alerts.yaml"):
        assert (b"smg_" in files[name]) == (replicas > 1) and b"sglang:" in files[name]
    assert (b"vector(0)) < 3" in files["alerts.yaml"]) == (replicas == 3)


@pytest.mark.extended
def test_under_slurm_only_what_died_is_started_again(cli, workspace):
    rendered(cli, "--gpu", "h200", "--count", 16, "--replicas", 2, "--format", "slurm", *PINNED)
    # Slurm's commands and Python are played by scripts that note their process ids.
    programs = {
        "scontrol": "printf '%s\\n' a b c d",
        "srun": 'echo $$ >> "${3#*=}"; exec sleep 600',
        "py": '[ "$1" = -c ] && exit; echo "$*" > flags; echo $$ >> router; exec sleep 600',
    }
    for name, script in programs.items():
        write_files(workspace, {name: f"#!/bin/sh\n{script}\n"})
        (workspace / name).chmod(0o755)
    env = {"SGLANG_PYTHON": "py", "SLURM_JOB_NODELIST": "x", "KIMI_SERVE_KEY": "k"}
    env["PATH"] = f"{workspace}:{os.environ['PATH']}"
    parts = [workspace / name for name in ("a", "b", "c", "d", "router")]
    for part in parts:
        part.touch()

    def pids():
        return [list(map(int, part.read_text().split())) for part in parts]

    def started(*counts):
        wait_until(lambda: tuple(map(len, pids())) == counts)
        return [psutil.Process(each[-1]) for each in pids()]

    script = ["bash", "deploy/serve.sbatch"]
    with running(script, workspace / "log", cwd=workspace, env=env) as job:
        first = started(1, 1, 1, 1, 1)
        assert (workspace / "flags").read_text().endswith("http://a:30000 http://c:30000\n")
        first[1].kill()
        first[4].kill()
        second = started(2, 2, 1, 1, 2)
        assert not first[0].is_running() and first[2].is_running()
        job.terminate()
        wait_until(lambda: not any(process.is_running() for process in second))
