"""Changed files that the host may run later without being asked to."""

import os
import re

from agent.checkpoints.entries import Changes, is_folder

_RUN_BY_THE_HOST = {
    "a git repository, whose config and hooks git obeys": r"(^|/)\.git$|(^|/)(HEAD|\.gitmodules)$",
    "a hook": (
        r"(^|/)(\.husky|\.?githooks|\.?git-hooks|\.hooks)/|(^|/)\.?lefthook[^/]*$"
        r"|(^|/)\.pre-commit-config\.ya?ml$"
        r"|(^|/)hooks/([^/.]+|[^/]+\.sh)$|(^|/)((pre|post)-(commit|push|checkout|merge)|commit-msg)$"
    ),
    "run when a shell enters the folder": r"(^|/)(\.envrc|\.?mise\.toml)$",
    "kimi-agent's settings or sandbox": r"(^|/)(\.kimi-agent/|\.devcontainer(/|\.json$))",
    "MCP servers, which other agents run on the host": r"(^|/)\.mcp\.json$",
    "run by an editor": (
        r"(^|/)(\.(vscode|zed)/(tasks|settings|launch|debug)\.json|\.nvim\.lua|\.exrc)$"
    ),
    "run by CI": r"^(\.github/workflows/|\.gitlab-ci\.yml$)",
    "a virtual environment, which editors activate": r"(^|/)\.venv$",
}


def flag(changes: Changes) -> dict[str, str]:
    """Each such path, with the reason."""
    flagged = {}
    for raw_path, change in changes.items():
        path = os.fsdecode(raw_path)
        if (change.new and not is_folder(change.new)) or path == ".kimi-agent/config.toml":
            for reason, pattern in _RUN_BY_THE_HOST.items():
                if re.search(pattern, path, re.IGNORECASE):
                    flagged[path] = reason
    return flagged
