"""The one comment that an issue or a pull request gets."""

from typing import Any

from kimi_action.api import ApiError, Repository

MARK = "<!-- kimi-agent -->"


def is_ours(comment: Any) -> bool:
    """Anyone can type the mark, but not as a bot."""
    is_bot = (comment["user"] or {}).get("type") == "Bot"
    return is_bot and (comment.get("body") or "").startswith(MARK)


def show(repository: Repository, thread: int, text: str, comment: int = 0) -> int:
    """Sets the comment's text, and returns its id."""
    body, listing = f"{MARK}\n{text}", f"issues/{thread}/comments"
    comment = comment or next((c["id"] for c in repository.every(listing) if is_ours(c)), 0)
    if comment:
        try:
            repository.send("PATCH", f"issues/comments/{comment}", body=body)
            return comment
        except ApiError as error:
            if error.status != 404:  # Someone has deleted it.
                raise
    return int(repository.send("POST", listing, body=body)["id"])
