"""Decides whether an event asks for work, and whether its sender may ask."""

import os
import re
from dataclasses import dataclass, field, replace
from typing import Any

from kimi_action import progress, wording
from kimi_action.api import ApiError, Repository
from kimi_action.markdown import plain_title
from kimi_action.runner import given
from kimi_action.task import BRANCH_PREFIX, Task

_CI_EVENTS = ("push", "pull_request", "schedule", "workflow_dispatch")


class Declined(Exception):
    """There is nothing to do. With a `thread`, the person who asked is told why."""

    def __init__(self, reason: str, thread: int = 0) -> None:
        super().__init__(reason)
        self.thread = thread


@dataclass(frozen=True)
class Request:
    task: Task
    text: str = ""
    failed_run: int = 0


@dataclass
class Triggers:
    repository: Repository
    event: Any
    _writers: dict[str, bool] = field(default_factory=dict)

    def request(self, name: str) -> Request:
        handlers = {
            "issues": self._issue,
            "issue_comment": self._comment,
            "pull_request": self._pull_request,
            "pull_request_review": self._review,
            "pull_request_review_comment": self._review_comment,
            "workflow_run": self._failed_run,
            "workflow_dispatch": self._dispatch,
        }
        if name not in handlers:
            raise Declined(f"The event {name} is not answered. These are: {', '.join(handlers)}.")
        return handlers[name]()

    def _issue(self) -> Request:
        issue = self.event["issue"]
        if self._is_labelled():
            self._require_writer(self.event["sender"])
            return self._on_issue(issue, "fix")
        self._require_action("opened")
        return self._on_issue(issue, self._asked(issue))

    def _comment(self) -> Request:
        self._require_action("created")
        issue, words = self.event["issue"], self._asked(self.event["comment"])
        if "pull_request" not in issue:
            return self._on_issue(issue, words)
        pull = self.repository.get(f"pulls/{issue['number']}")
        return self._on_pull(pull, words, tell=True)

    def _pull_request(self) -> Request:
        pull, is_labelled = self.event["pull_request"], self._is_labelled()
        if not is_labelled:
            self._require_action("opened", "reopened", "ready_for_review", "synchronize")
            if pull.get("draft"):
                raise Declined("A draft is reviewed only when someone asks.")
        self._require_own(pull)
        self._require_writer(self.event["sender"])
        return self._on_pull(pull, "fix" if is_labelled else "review")

    def _review(self) -> Request:
        self._require_action("submitted")
        pull, review = self.event["pull_request"], self.event["review"]
        self._require_own(pull)
        self._require_writer(review["user"])
        comments = list(self.repository.every(f"pulls/{pull['number']}/comments"))
        own = [c for c in comments if c["pull_request_review_id"] == review["id"]]
        is_on_our_branch = pull["head"]["ref"].startswith(BRANCH_PREFIX)
        words = _without_mention(review["body"])
        if words is None and not (is_on_our_branch and review["state"] == "changes_requested"):
            own = [comment for comment in own if _without_mention(comment["body"]) is not None]
            if not own:
                raise Declined("The review does not mention the agent.")
        elif words is None:
            words = review["body"]
        return self._follow_up(pull["number"], words or "", own, comments)

    def _review_comment(self) -> Request:
        self._require_action("created")
        pull, comment = self.event["pull_request"], self.event["comment"]
        self._require_own(pull)
        self._asked(comment)
        comments = list(self.repository.every(f"pulls/{pull['number']}/comments"))
        return self._follow_up(pull["number"], "", [comment], comments)

    def _follow_up(self, number: int, words: str, own: list[Any], comments: list[Any]) -> Request:
        pull = self.repository.get(f"pulls/{number}")
        heard = [comment for comment in comments if self._is_heard(comment, pull)]
        threads = [wording.review_thread(comment, heard) for comment in own]
        request = self._on_pull(pull, "\n\n".join(filter(None, [words, *threads])), tell=True)
        if len(own) != 1:
            return request
        first = own[0].get("in_reply_to_id") or own[0]["id"]
        return replace(request, task=replace(request.task, reply_to=first))

    def _failed_run(self) -> Request:
        run = self.event["workflow_run"]
        branch, sha = run["head_branch"] or "", run["head_sha"]
        if run["conclusion"] != "failure" or run["event"] not in _CI_EVENTS:
            raise Declined("The run is no failed CI run.")
        if (run["head_repository"] or {}).get("full_name") != self.repository.name:
            raise Declined("The run is of a fork.")
        if branch.startswith(BRANCH_PREFIX):
            raise Declined("The run is of the agent's own branch, so a fix could go on for ever.")
        self._require_writer(run["actor"])
        if self._tip(branch) != sha:
            raise Declined("The run's commit is not the newest of a branch.")
        new_branch = f"{BRANCH_PREFIX}ci-{sha[:12]}"
        if self._tip(new_branch):
            raise Declined("This commit has a fix already.")
        head = f"{self.repository.name.split('/')[0]}:{branch}"
        pulls = self.repository.get("pulls", head=head, state="open")
        thread = pulls[0]["number"] if pulls else 0
        task = Task("fix", sha, branch, "Fix the failed CI run", new_branch, thread)
        return Request(task, failed_run=run["id"])

    def _dispatch(self) -> Request:
        """GitHub lets only those with write access start a workflow."""
        ref, sha = self.event["ref"], os.environ["GITHUB_SHA"]
        if not ref.startswith("refs/heads/"):
            raise Declined("A pull request needs a branch, so start the workflow on one.")
        branch = ref.removeprefix("refs/heads/")
        return Request(Task("fix", sha, branch, "Fix the failing tests", _new_branch("fix")))

    def _on_issue(self, issue: Any, words: str) -> Request:
        number, branch = issue["number"], self.event["repository"]["default_branch"]
        is_fix = not words or bool(re.match(r"(?i)(?:please )?fix\b", words))
        if not (sha := self._tip(branch)):
            raise Declined("The default branch has no commit yet.", number)
        task = Task(
            "fix" if is_fix else "run",
            sha,
            branch,
            title=f"{'Fix' if is_fix else 'Address'}: {plain_title(issue['title'])}",
            new_branch=_new_branch(f"issue-{number}"),
            thread=number,
            is_issue=True,
        )
        thread = wording.thread(issue, self._comments(issue))
        return Request(task, thread if is_fix else wording.prompt(words, thread, ""))

    def _on_pull(self, pull: Any, words: str, tell: bool = False) -> Request:
        number, head, base = pull["number"], pull["head"], pull["base"]["sha"]
        self._require_own(pull, number if tell else 0)
        if pull["state"] != "open":
            raise Declined("This pull request is closed. Open it, or ask in an issue.", number)
        # Nothing is pushed to the default branch, even if a pull request starts from it.
        is_default = head["ref"] == self.event["repository"]["default_branch"]
        task = Task(
            "fix",
            head["sha"],
            head["ref"],
            title="Fix the failing tests",
            new_branch=_new_branch(f"pull-{number}") if is_default else "",
            thread=number,
            base_sha=base,
        )
        if re.fullmatch(r"(?i)(?:please )?(?:fix)?[.!]?", words):
            return Request(task)
        if review := re.match(r"(?is)(?:please )?review\b\W*(.*)", words):
            return Request(replace(task, kind="review"), review[1])
        prompt = wording.prompt(words, wording.thread(self._subject(), self._comments(pull)), base)
        return Request(replace(task, kind="run", title="Follow up on a comment"), prompt)

    def _comments(self, issue: Any) -> list[Any]:
        comments = self.repository.every(f"issues/{issue['number']}/comments")
        return [comment for comment in comments if self._is_heard(comment, issue)]

    def _is_heard(self, comment: Any, issue: Any) -> bool:
        """An author without write access is heard only in what the one who asked could read."""
        if progress.is_ours(comment) or self._can_write(comment["user"]):
            return True
        if not (comment["user"] and issue["user"]):
            return False
        is_author = comment["user"]["login"] == issue["user"]["login"]
        return bool(is_author and comment["updated_at"] <= self._subject()["updated_at"])

    def _subject(self) -> Any:
        """Returns the issue or the pull request as it was when the work was asked for."""
        return self.event.get("issue") or self.event["pull_request"]

    def _asked(self, written: Any) -> str:
        words = _without_mention(written["body"])
        if words is None:
            raise Declined("The text does not mention the agent.")
        self._require_writer(written["user"])
        return words

    def _is_labelled(self) -> bool:
        label = self.event["label"]["name"] if self.event["action"] == "labeled" else None
        return label == given("label")

    def _require_action(self, *actions: str) -> None:
        if self.event["action"] not in actions:
            raise Declined("This change is not one that asks for work.")

    def _require_own(self, pull: Any, thread: int = 0) -> None:
        if (pull["head"]["repo"] or {}).get("full_name") != self.repository.name:
            raise Declined(
                "This pull request is from a fork, and a fork's code must not run beside the "
                "model's key. Read it, push it to a branch here, and ask on that pull request.",
                thread,
            )

    def _require_writer(self, user: Any) -> None:
        if not self._can_write(user):
            raise Declined("Only a person with write access can ask for work.")

    def _can_write(self, user: Any) -> bool:
        if not user or user.get("type") == "Bot":
            listed = given("allowed-bots").replace(",", " ").split()
            return bool(user) and user["login"] in listed
        login = user["login"]
        if login not in self._writers:
            access = self._found(f"collaborators/{login}/permission")
            self._writers[login] = bool(access) and access["permission"] in ("admin", "write")
        return self._writers[login]

    def _tip(self, branch: str) -> str:
        ref = self._found(f"git/ref/heads/{branch}") if branch else None
        return str(ref["object"]["sha"]) if ref else ""

    def _found(self, path: str) -> Any:
        try:
            return self.repository.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
            return None


def _new_branch(name: str) -> str:
    return f"{BRANCH_PREFIX}{name}-{os.environ['GITHUB_RUN_ID']}-{os.environ['GITHUB_RUN_ATTEMPT']}"


def _without_mention(body: str | None) -> str | None:
    """Returns the text without the mention, or None. One in a quotation or in code is none."""
    if not body or body.startswith(progress.MARK) or not given("mention"):
        return None
    quoted = r"^ {0,3}>[^\n]*|(`{3,}|~{3,}).*?(?:\1|\Z)|`[^`\n]*`|<!--.*?(?:-->|\Z)"
    mention = rf"(?<![\w/@-])(?P<mention>{re.escape(given('mention'))})(?![\w/-])[:,]?"
    for match in re.finditer(f"(?ims){quoted}|{mention}", body):
        if match["mention"]:
            before, after = body[: match.start()], body[match.end() :].lstrip(" ")
            if re.match(r"(?i)(?:please )?(?:fix|review)\b", after):  # The command goes first.
                return f"{after}\n\n{before}".strip()
            return f"{before}{after}".strip()
    return None
