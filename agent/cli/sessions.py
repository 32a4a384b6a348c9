"""`kimi-agent sessions`."""

import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from agent.cli.options import InWorktree
from agent.cli.output.terminal import Style, Terminal, send
from agent.errors import UsageError

if TYPE_CHECKING:
    from agent.storage.catalogue import Summary

app = typer.Typer(help="Stored sessions.", no_args_is_help=True)

Id = Annotated[str, typer.Argument(help="A session's id, or a unique start of one.")]
OptionalId = Annotated[
    str | None, typer.Argument(help="By default, this folder's latest.", show_default=False)
]
_STYLES: dict[str, Style] = {"notice": "yellow", "error": "red", "text": "plain"}
_LINES_AT_EACH_END, _LONGEST_LINE = 6, 400
_NARROWEST, _WIDEST = 50, 120


@app.command("list")
def list_sessions(
    everywhere: Annotated[bool, typer.Option("--all", help="Every folder's.")] = False,
    json: Annotated[bool, typer.Option("--json", help="One JSON object a line.")] = False,
    worktree: InWorktree = None,
) -> None:
    """List this folder's sessions, the latest first.

    Example:
    kimi-agent sessions list --all
    """
    from agent.cli.output.report import json_line
    from agent.protocol.report_text import cost_in_words, outcome_in_words
    from agent.storage.catalogue import logs_and_summaries
    from agent.storage.paths import Home, current_workspace
    from agent.text.columns import fitted
    from agent.text.wording import age

    home, workspace = Home.locate(), None if everywhere else current_workspace()
    if workspace and worktree is not None:
        from agent.session.worktree import stored_workspace

        workspace = stored_workspace(home, workspace, worktree, None)
    found = logs_and_summaries(home.sessions, workspace)
    out = Terminal(sys.stdout)
    for log, entry in found:
        row = _with_outcome(log, entry)
        if json:
            send(sys.stdout, json_line(row))
            continue
        state = "" if entry.state == "stored" else f"({entry.state}) "
        outcome = outcome_in_words(row["status"], row["handed_over"], row["goal"])
        cost = cost_in_words(row["cost_usd"], row["usage"])
        facts = f"{entry.session} {age(entry.updated):>10}  {outcome:<12} {cost:>6}  "
        out.line(facts + fitted(state + entry.title, max(16, _width() - len(facts))))
        if everywhere:
            out.line(f"  {entry.workspace}", "dim")
    if not found and not json:
        out.line("No sessions." if everywhere else "No sessions in this folder. Try --all.")


@app.command()
def report(
    session: OptionalId = None,
    json: Annotated[bool, typer.Option("--json", help="All of it, as one JSON object.")] = False,
    full: Annotated[bool, typer.Option("--full", help="Leave nothing out.")] = False,
) -> None:
    """Say on one screen what each task did and cost, and what the tests proved.

    Example:
    kimi-agent sessions report --json
    """
    from agent.cli.output.report import json_line
    from agent.protocol.report_text import report_lines, tone_of
    from agent.session.report import session_report
    from agent.storage.paths import Home, current_workspace

    found = session_report(_find(session), Home.locate(), current_workspace())
    if json:
        send(sys.stdout, json_line(found))
        return
    out = Terminal(sys.stdout)
    for line in report_lines(found, _width(), full):
        out.line(line, tone_of(line))
    if found.files:
        out.line(f"\nThe changes: kimi-agent diff --all --session {found.session}", "dim")


@app.command()
def show(
    session: OptionalId = None,
    full: Annotated[bool, typer.Option("--full", help="All of each call's output.")] = False,
) -> None:
    """Print a session's conversation, with the start and the end of each call's output."""
    from agent.session.export import load_transcript

    header, transcript = load_transcript(_find(session))
    out = Terminal(sys.stdout)
    shown = str if full else _folded
    out.line(f"{header.id} · {header.workspace} · {transcript.spending.cost}", "dim")
    for block in transcript.blocks:
        if block.kind == "user":
            out.line(f"\n> {block.text}" + " [image]" * len(block.images) + "\n", "bold")
        elif block.kind == "tool":
            out.line(f"▸ {block.name} {shown(block.summary)}", "cyan")
            if block.diff:
                out.diff(shown(block.diff), "  │ ")
            else:
                text = shown(block.text).replace("\n", "\n  │ ")
                out.line(f"  │ {text}", "red" if block.is_error else "dim")
        elif block.kind != "reasoning":
            out.line(block.text, _STYLES.get(block.kind, "dim"))


@app.command("export")
def export_session(
    session: OptionalId = None,
    kind: Annotated[
        str | None,
        typer.Option("--format", metavar="md|html", help="By default, from the file's name."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "--output", "-o", help="A file, in place of stdout.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace that file.")] = False,
) -> None:
    """Write a session as Markdown, or as one self-contained HTML page.

    Example:
    kimi-agent sessions export --out session.html
    """
    from agent.session.export import export, save_export

    if kind not in (None, "md", "markdown", "html"):
        raise UsageError(f"--format takes md or html, not {kind!r}.")
    if out is None:
        send(sys.stdout, export(_find(session), kind == "html").encode())
        return
    save_export(_find(session), out, kind == "html" if kind else None, force)
    Terminal(sys.stdout).line(f"Wrote {out}.")


@app.command()
def fork(session: OptionalId = None) -> None:
    """Copy a conversation to a new session, and print its id.

    Example:
    kimi-agent run --resume "$(kimi-agent sessions fork)" "Try another way"
    """
    from agent.storage import catalogue

    Terminal(sys.stdout).line(catalogue.fork(_find(session)))


@app.command()
def delete(session: Id) -> None:
    """Delete a session's log and its prompts. Its changes to files can still be undone."""
    from agent.storage import catalogue
    from agent.storage.paths import Home
    from agent.tui.input.history import forget_entries
    from agent.workspace.checkpoints.store import forget_prompts

    path, home = _find(session), Home.locate()
    typed = catalogue.typed_in(path)
    catalogue.delete(path)
    forget_prompts(home, path.stem)
    forget_entries(home, path.parent.name, typed)
    Terminal(sys.stdout).line(f"Deleted {path.stem}.")


def _with_outcome(log: Path, summary: "Summary") -> dict[str, Any]:
    from msgspec.structs import asdict

    from agent.storage.overview import Tally, tally_of

    try:
        tally = tally_of(log)
    except OSError:  # It was deleted a moment ago.
        tally = Tally(0)
    if tally.status == "running" and summary.state != "open":
        tally.status = "crashed"
    elif tally.goal == "refused" and summary.state == "open":  # It is between two rounds.
        tally.status = "running"
    return asdict(summary) | {k: v for k, v in asdict(tally).items() if k != "log_bytes"}


def _folded(text: str) -> str:
    from agent.text.wording import shorten

    lines, kept = text.split("\n"), _LINES_AT_EACH_END
    if len(lines) > 3 * kept:
        lines[kept:-kept] = [f"… {len(lines) - 2 * kept:,} more lines (--full)"]
    return "\n".join(shorten(line, _LONGEST_LINE) for line in lines)


def _width() -> int:
    return min(max(shutil.get_terminal_size().columns, _NARROWEST), _WIDEST)


def _find(session: str | None) -> Path:
    from agent.storage.catalogue import summaries
    from agent.storage.paths import Home, current_workspace
    from agent.storage.sessions import SessionStore

    root, workspace = Home.locate().sessions, current_workspace()
    if session is None and not (latest := summaries(root, workspace)):
        raise UsageError("This folder has no session. Name one from `sessions list --all`.")
    return SessionStore(root, workspace).find(latest[0].session if session is None else session)
