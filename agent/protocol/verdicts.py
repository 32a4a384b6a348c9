"""Goals and reviews in words, for every front end."""

from collections import Counter

from agent.protocol.events import GoalUpdated, Reviewed, ReviewFinding
from agent.text.escaping import printable
from agent.text.wording import count, duration

_WHAT_IT_IS = "A goal is a shell command, as in: /goal pytest -q"
_UNDO = "The changes stay: /diff shows them, and /undo takes back a round."


def describe_budget(goal: GoalUpdated) -> str:
    limits = (
        f"${goal.max_cost:g}, {goal.max_seconds / 60:g} min and {count(goal.max_rounds, 'round')}"
    )
    return f"Goal: make `{goal.command}` pass, within {limits}. It goes on if you leave."


def describe_verdict(goal: GoalUpdated) -> tuple[str, str, str] | None:
    """Returns a name, a summary and details, if the event is a verdict or the goal's end."""
    spent = [count(goal.round, "round"), duration(goal.seconds)]
    if goal.cost_usd is not None:
        spent.append(f"${goal.cost_usd:.{2 if goal.cost_usd >= 1 else 3}f}")
    totals = f"after {' · '.join(spent)}" if goal.round else ""
    reason = goal.reason if goal.round else goal.reason.partition("\n")[0]  # Output follows.
    match goal.state:
        case "refused":
            summary = f"round {goal.round} of {goal.max_rounds} did not meet the goal"
            return "check", summary, "\n".join(goal.problems)
        case "met":
            proof = f"`{goal.command}` passes on a clean copy."
            return "Goal met", totals, f"{proof} {goal.reason}".strip()
        case "passes_already":
            return "Nothing to do", "", f"`{goal.command}` passes already, on a clean copy."
        case "not_met" if not goal.round:
            return "Goal not started", "", f"{reason}\n{_WHAT_IT_IS}"
        case "not_met":
            return "Goal not met", totals, f"{reason}\n{_UNDO}"
        case "stopped":
            return "Goal stopped", totals, f"{reason}\n{_UNDO}".strip() if goal.round else ""
    return None


def describe_review(review: Reviewed) -> str:
    """Sums a review up in a sentence."""
    if not review.files and review.against:
        return f"Nothing to review: no file has changed since {review.against}."
    if not review.files:
        return "Nothing to review: nothing is uncommitted. For a branch, add --base main."
    subject = f"{count(len(review.files), 'file')} {review.scope}"
    if not review.findings:
        return (
            f"No findings in {subject}." if review.status == "done" else "The review is not done."
        )
    kinds = Counter(finding.severity for finding in review.findings)
    tally = ", ".join(f"{number} {severity}" for severity, number in kinds.items())
    return f"{count(len(review.findings), 'finding')} ({tally}) in {subject}."


def review_problems(review: Reviewed) -> list[str]:
    dropped = [f"Left out, since it failed the check. {problem}" for problem in review.dropped]
    return [*dropped, review.error] if review.error else dropped


def finding_as_markdown(number: int, finding: ReviewFinding) -> str:
    """Only the body is Markdown of the model's, as a reply is."""
    place = _as_code(f"{finding.file}:{finding.line}")
    title = "".join(
        c if c.isalnum() or c == " " else f"&#{ord(c)};" for c in printable(finding.title)
    )
    return f"**{number}\\. {title}**  \n{place} · {finding.severity}\n\n{finding.body}".strip()


def _as_code(text: str) -> str:
    ticks = "`" * (text.count("`") + 1)
    return f"{ticks} {' '.join(text.split())} {ticks}"
