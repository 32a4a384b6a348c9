"""One repository's API. Each request and reply is checked against GitHub's description."""

import itertools
import json
import re
import subprocess
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

from rigs.github.description import REST, described
from rigs.github.git_server import Reply, git_answer, serving

NAME = "octo/calc"
BOT = {"login": "github-actions[bot]", "type": "Bot"}
_PAGE = 2  # Even a short list has several pages.
_SCOPES = {"issues": "issues", "pulls": "pull-requests", "actions": "actions", "git": "contents"}


class Refusal(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.reply = (status, headers or {}, json.dumps({"message": message}).encode())


class GitHub:
    def __init__(self, root: Path) -> None:
        self.root, self.repository = root, root / f"{NAME}.git"
        self.url = self.api_url = self._logs_url = ""
        self.tokens: dict[str, dict[str, str]] = {}
        self.access = {"maintainer": "write", "triager": "read"}
        self.may_open_pull_requests = True
        self.comments: list[Any] = []
        self.pulls: dict[int, Any] = {}
        self.review_comments: list[Any] = []
        self.reviews: list[Any] = []
        self.jobs: list[Any] = []
        self.logs: dict[int, bytes] = {}
        self.refusals: dict[str, list[Refusal]] = {}
        """What an operation answers before it works."""
        self.operations: list[str] = []
        self.faults: list[str] = []
        """Where a request or a reply broke the description."""
        self.ids = itertools.count(100)

    @contextmanager
    def running(self) -> Iterator["GitHub"]:
        def may(token: str, pushes: bool) -> bool:
            return self._allows(token, "contents", pushes)

        with (
            serving(git_answer(self.root, may)) as self.url,
            serving(self._answer) as self.api_url,
            serving(self._log) as self._logs_url,
        ):
            yield self

    def git(self, *arguments: str) -> str:
        command = ["git", f"--git-dir={self.repository}", *arguments]
        return subprocess.run(command, capture_output=True, text=True).stdout.strip()

    def tip(self, branch: str) -> str:
        return self.git("rev-parse", "--verify", "--quiet", f"refs/heads/{branch}")

    def _allows(self, token: str, scope: str, writes: bool) -> bool:
        return self.tokens.get(token, {}).get(scope) in ("write", "write" if writes else "read")

    def _log(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Reply:
        if "authorization" in headers:
            self.faults.append("The token went to the host of the logs.")
        return 200, {}, self.logs[int(target[1:])]

    def _answer(self, method: str, target: str, headers: Mapping[str, str], body: bytes) -> Reply:
        try:
            return self._checked(method, target, headers, json.loads(body) if body else {})
        except Refusal as refusal:
            return refusal.reply
        except Exception:
            self.faults.append(traceback.format_exc()[:3000])
            return 400, {}, b"{}"

    def _checked(self, method: str, target: str, headers: Mapping[str, str], body: Any) -> Reply:
        description, url = described(REST), urlsplit(target)
        operation, path = description.operation(method, unquote(url.path))
        name, query = operation["operationId"], dict(parse_qsl(url.query))
        assert f"{path.pop('owner')}/{path.pop('repo')}" == NAME
        parameters = {p["name"]: p for p in map(description.resolved, operation["parameters"])}
        given = {k: int(v) if v.isdecimal() else v for k, v in (path | query).items()}
        for key in given:
            description.check(parameters[key]["schema"], given[key])
        if method != "GET":
            schema = operation["requestBody"]["content"]["application/json"]["schema"]
            description.check(schema, body)
            description.filled(schema, body)
        self.operations.append(name)
        token, scope = headers["authorization"].removeprefix("Bearer "), name.split("/")[0]
        if not self._allows(token, _SCOPES.get(scope, "contents"), method != "GET"):
            raise Refusal(403, "Resource not accessible by integration")
        if self.refusals.get(name):
            raise self.refusals[name].pop(0)
        if len(body.get("body", "")) > 65_536:
            raise Refusal(422, "Body is too long")
        value = getattr(self, "_" + re.sub(r"\W", "_", name))(given | body)
        status = min(code for code in operation["responses"])
        if status == "302":
            return 302, {"Location": value}, b""
        links = {}
        if isinstance(value, list):
            page, total = int(query.get("page", 1)), len(value)
            value = value[(page - 1) * _PAGE : page * _PAGE]
            if page * _PAGE < total:
                following = urlencode(query | {"page": str(page + 1)})
                links["Link"] = f'<{self.api_url}{url.path}?{following}>; rel="next"'
            value = {"total_count": total, "jobs": value} if scope == "actions" else value
        content = description.resolved(operation["responses"][status])["content"]
        reply = description.filled(content["application/json"]["schema"], value)
        description.check(content["application/json"]["schema"], reply)
        return int(status), links, json.dumps(reply).encode()

    def _repos_get_collaborator_permission_level(self, asked: Any) -> Any:
        if asked["username"] not in self.access:
            raise Refusal(404, "Not Found")
        return {"permission": self.access[asked["username"]]}

    def _git_get_ref(self, asked: Any) -> Any:
        if not (sha := self.tip(asked["ref"].removeprefix("heads/"))):
            raise Refusal(404, "Not Found")
        return {"object": {"sha": sha}}

    def _issues_list_comments(self, asked: Any) -> Any:
        return [c for c in self.comments if c["issue_url"] == str(asked["issue_number"])]

    def _issues_create_comment(self, asked: Any) -> Any:
        comment = {"id": next(self.ids), "user": BOT, "body": asked["body"]}
        self.comments.append(comment | {"issue_url": str(asked["issue_number"])})
        return comment

    def _issues_update_comment(self, asked: Any) -> Any:
        for comment in self.comments:
            if comment["id"] == asked["comment_id"]:
                comment["body"] = asked["body"]
                return comment
        raise Refusal(404, "Not Found")

    def _actions_list_jobs_for_workflow_run(self, asked: Any) -> Any:
        return self.jobs

    def _actions_download_job_logs_for_workflow_run(self, asked: Any) -> Any:
        if asked["job_id"] not in self.logs:
            raise Refusal(410, "Gone")
        return f"{self._logs_url}/{asked['job_id']}"

    def _pulls_get(self, asked: Any) -> Any:
        return self.pulls[asked["pull_number"]]

    def _pulls_list(self, asked: Any) -> Any:
        return [p for p in self.pulls.values() if f"octo:{p['head']['ref']}" == asked["head"]]

    def _pulls_create(self, asked: Any) -> Any:
        if not self.may_open_pull_requests:
            raise Refusal(
                403, "GitHub Actions is not permitted to create or approve pull requests."
            )
        pull = self.add_pull(asked["head"], asked["base"])
        pull |= {name: asked[name] for name in ("title", "body", "draft")}
        return pull

    def add_pull(self, head: str, base: str = "main", repository: str = NAME) -> Any:
        assert self.tip(head) and self.tip(base)
        number = next(self.ids)
        self.pulls[number] = {
            "number": number,
            "state": "open",
            "user": {"login": "maintainer"},
            "head": {"ref": head, "sha": self.tip(head), "repo": {"full_name": repository}},
            "base": {"ref": base, "sha": self.tip(base)},
        }
        return self.pulls[number]

    def _pulls_list_files(self, asked: Any) -> Any:
        pull = self._pulls_get(asked)
        span = f"{pull['base']['sha']}...{pull['head']['sha']}"
        return [
            {"filename": name, "patch": "@@" + self.git("diff", span, "--", name).split("@@", 1)[1]}
            for name in self.git("diff", "--name-only", span).splitlines()
        ]

    def _pulls_list_review_comments(self, asked: Any) -> Any:
        return self.review_comments

    def _pulls_create_review(self, asked: Any) -> Any:
        self.reviews.append(asked)
        self.review_comments += [c | {"id": next(self.ids), "user": BOT} for c in asked["comments"]]
        return {"id": next(self.ids)}

    def _pulls_create_reply_for_review_comment(self, asked: Any) -> Any:
        reply = {"id": next(self.ids), "body": asked["body"], "in_reply_to_id": asked["comment_id"]}
        self.review_comments.append(reply | {"user": BOT})
        return reply
