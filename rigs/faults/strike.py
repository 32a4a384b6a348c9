"""Killing a process or a container, or filling the disk, at the planned moment."""

import asyncio
import contextlib

import psutil
from docker.errors import APIError

from rigs.faults.disk import Disk
from rigs.faults.fronts import Front
from rigs.faults.plan import LANDMARKS, Fault, Plan
from rigs.faults.remains import Remains

_COMMAND_LINES = {
    Fault.AGENT_KILLED: "-m agent run",
    Fault.DAEMON_KILLED: "-m agent.daemon",
    Fault.WORKER_KILLED: "-m agent.worker",
}


async def strike(plan: Plan, front: Front, remains: Remains, disk: Disk | None) -> None:
    """Returns once it has struck. If the turn ends first, it never returns."""
    while sum(event["type"] in LANDMARKS for event in front.events) < plan.landmark:
        await asyncio.sleep(0.003)
    await asyncio.sleep(plan.delay)
    while has_result(front) or not _try_to_strike(plan, remains, disk):
        await asyncio.sleep(0.03)


def has_result(front: Front) -> bool:
    return any(event["type"] == "result" for event in front.events)


def _try_to_strike(plan: Plan, remains: Remains, disk: Disk | None) -> bool:
    if disk:
        disk.fill(plan.spare_bytes)
        return True
    with contextlib.suppress(APIError, psutil.NoSuchProcess):  # Not running yet, or any more.
        if plan.fault is Fault.CONTAINER_KILLED:
            for container in remains.containers():
                remains.docker.kill(container["Id"])
                return True
        else:
            for process, command in remains.processes().items():
                if _COMMAND_LINES[plan.fault] in command:
                    process.kill()
                    return True
    return False
