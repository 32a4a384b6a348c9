"""A session's changes by file, and putting one file back."""

import base64

import pytest

from agent.core.runtime.recorder import store_of
from agent.protocol.wire import RpcError
from rigs.daemon_client import until
from rigs.script import calling
from tests.harness import assert_each_extends_the_last, git, make_repository, shell, write_files

pytestmark = pytest.mark.anyio


@pytest.fixture
def daemon(forked_daemon):
    return forked_daemon


@pytest.fixture
def after(join, model):
    """Runs a turn for each command, in a new session or in that of `client`."""

    async def run(*commands, client=None, **flags):
        client = client or await join(flags=flags)
        for command in commands:
            model.will(calling(shell(command)), "Done")
            await client.turn(command)
            await until(lambda: not client.of("activity")[-1]["busy"])
        return client

    return run


async def listed(client, **params):
    return {file["path"]: file for file in (await client.call("changes", **params))["files"]}


async def test_a_sessions_diff_leaves_out_your_files_undone_turns_and_what_went_back(
    after, workspace, cli
):
    make_repository(workspace, {"a": "0\n", "b": "0\n", "same": "0\n"})
    client = await after("echo 1 | tee a b same")
    (workspace / "mine").write_text("mine\n")
    await after("echo 2 > a; echo 0 > same; echo 2 > new", "echo 3 > undone", client=client)
    await client.call("rewind")
    assert list(await listed(client, all=True)) == ["a", "b", "new"]
    await client.call("put_back", path="b", all=True)
    shown = cli("diff", "--all")
    assert "since you put them back: b" in shown.stderr
    assert shown.stdout == (await client.call("diff", all=True))["patch"]
    (workspace.parent / "all.patch").write_text(shown.stdout)
    git(workspace, "apply", "-R", "../all.patch")
    assert git(workspace, "status", "-s").split() == ["??", "mine"]


async def test_the_model_is_told_and_undo_and_redo_still_work(after, workspace, model):
    write_files(workspace, {"a": "0\n", "b": "0\n"})
    client = await after("echo 1 | tee a b")
    await client.call("put_back", path="a")

    def contents():
        return [(workspace / name).read_text().strip() for name in "ab"]

    await client.call("rewind")
    assert contents() == ["0", "0"]
    await client.call("redo")
    assert contents() == ["0", "1"] and (await listed(client))["a"]["put_back"]
    await after("true", client=client)
    assert "took back the changes made to a" in str(model.requests[-1].body["messages"])
    assert_each_extends_the_last(model.requests)
    await client.call("put_back", path="a", all=True, reverse=True)
    assert contents() == ["1", "1"]


@pytest.mark.parametrize("when", ["since", "between turns"])
async def test_your_own_edit_is_asked_about_and_comes_back(after, workspace, when):
    file = workspace / "a"
    file.write_text("0\n")
    client = await after("echo 1 >> a")
    file.write_text("0\n1\nmine\n")
    if when == "between turns":
        await after("echo 2 >> a", client=client)
    edited = file.read_text()
    with pytest.raises(RpcError) as refusal:
        await client.call("put_back", path="a", all=True)
    assert refusal.value.tag == "changed_by_others" and file.read_text() == edited
    await client.call("put_back", path="a", all=True, force=True)
    assert file.read_text() == "0\n"
    file.write_text("mine again\n")
    with pytest.raises(RpcError, match="changes by you"):
        await client.call("put_back", path="a", all=True, reverse=True)
    await client.call("put_back", path="a", all=True, reverse=True, force=True)
    assert file.read_text() == edited


async def test_what_was_overwritten_can_be_recovered(after, workspace, cli):
    client = await after("echo 1 > a")
    (workspace / "a").write_text("x" * 77)
    await client.call("put_back", path="a", force=True)
    assert "77 bytes" in cli("recover", "a").stdout


async def test_a_file_goes_back_by_a_turn_and_then_by_the_session(after, workspace):
    (file := workspace / "a").write_text("0\n")
    client = await after("echo 1 > a", "echo 2 > a")
    await client.call("put_back", path="a")
    assert (await listed(client, all=True))["a"]["patch"].endswith("-0\n+1\n")
    seen = []
    for params in ({"all": True}, {"all": True, "reverse": True}, {"reverse": True}):
        await client.call("put_back", path="a", **params)
        seen.append(file.read_text().strip())
    assert seen == ["0", "1", "2"]


async def test_every_kind_of_change_is_listed_and_goes_back_and_forth(after, workspace):
    write_files(workspace, {"gone/deep/a": "a\n", "mode": "", "link": "text\n", 'é "q"\tb': "1\n"})
    command = (
        "rm -r gone; chmod 700 mode; ln -sf mode link; echo 2 > é*; "
        r"mkdir -p new/deep; printf '\0' > new/deep/bin"
    )

    def tree():
        return {
            path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
            for path in workspace.rglob("*")
        }

    before = tree()
    client = await after(command)
    changed, files = tree(), await listed(client)
    assert {path: (f["status"], f["added"], f["removed"]) for path, f in files.items()} == {
        "gone/deep/a": ("D", 0, 1),
        "link": ("M", 1, 1),
        "mode": ("M", 0, 0),
        "new/deep/bin": ("A", 0, 0),
        'é "q"\tb': ("M", 1, 1),
    }
    assert files["new/deep/bin"]["note"] == "It is not text." and "700" in files["mode"]["note"]
    for reverse, expected in ((False, before), (True, changed)):
        for path in files:
            await client.call("put_back", path=path, reverse=reverse)
        assert tree() == expected


@pytest.mark.parametrize(
    ("command", "path", "reason"),
    [
        ("echo 1 | tee db db-wal", "db", "part of a database"),
        ("rm -r d; echo 1 > d", "d", "is or was a folder"),
        ("rm -r d; ln -s .. d", "d/a", "d is no longer a folder"),
        ("echo 1 > a", "../a", "is no file that is still changed"),
    ],
)
async def test_what_cannot_go_back_alone_is_refused(after, workspace, command, path, reason):
    write_files(workspace, {"d/a": "0\n"})
    client = await after(command)
    with pytest.raises(RpcError, match=reason):
        await client.call("put_back", path=path, force=True)
    assert not any(file["put_back"] for file in (await listed(client)).values())


async def test_a_file_that_was_only_uncovered_is_not_taken_for_new(after, workspace):
    write_files(workspace, {"env/pyvenv.cfg": "", "env/mine": "mine\n"})
    client = await after("rm env/pyvenv.cfg")
    with pytest.raises(RpcError):
        await client.call("put_back", path="env/mine")
    assert (workspace / "env/mine").exists() and list(await listed(client)) == ["env"]


async def test_the_only_copy_of_data_that_was_not_saved_stays(after, workspace):
    write_files(workspace, {"a.ckpt": "weights\n"})
    client = await after("mv a.ckpt moved", "echo more >> moved", undo_exempt=["*.ckpt"])
    with pytest.raises(RpcError, match="may be the only copy"):
        await client.call("put_back", path="moved", all=True)
    assert (workspace / "moved").read_text() == "weights\nmore\n"


async def test_another_sessions_work_at_the_same_time_is_asked_about(join, after, model, workspace):
    client = await join()
    model.will(calling(shell("touch begun; until test -e go; do sleep 0.05; done")))
    await client.call("send", text="Wait")
    await until((workspace / "begun").exists)
    await after("echo theirs > a")
    model.will("Done")
    (workspace / "go").touch()
    await until(lambda: client.of("result") and not client.of("activity")[-1]["busy"])
    with pytest.raises(RpcError, match="changes by you or another"):
        await client.call("put_back", path="a")


async def test_a_file_of_a_killed_turn_goes_back_and_forth(after, workspace, home):
    client = await after("echo 1 > a")
    store = store_of(home, workspace)
    with store.locked("test"):
        store.turns[-1].after = None
        store.save()
    await client.call("put_back", path="a")
    await client.call("put_back", path="a", reverse=True)
    assert (workspace / "a").read_text() == "1\n"


async def test_a_file_of_an_added_folder_goes_back(after, tmp_path):
    write_files(library := tmp_path / "library", {"a": "0\n"})
    client = await after(*(f"echo {n} > {library}/a" for n in "12"), add_dir=[str(library)])
    (path,) = await listed(client, all=True)
    await client.call("put_back", path=path, all=True)
    assert path.endswith("../library/a") and (library / "a").read_text() == "0\n"


async def test_keys_are_masked_in_a_diff_and_a_title(after, workspace):
    key = "sk-live-4f9a8b7c6d5e4f3a2b1c"
    (workspace / ".env").write_text(f"STRIPE_KEY={key}\n")
    client = await after("cp .env copy")
    await client.call("title", title=f"Use {key}")
    await until(lambda: client.of("status")[-1]["named"])
    shown = str([await listed(client), client.of("status")])
    assert "+STRIPE_KEY=" in shown and key not in shown


async def test_a_private_key_that_no_call_has_named_is_masked_in_a_diff(after, workspace):
    line = base64.b64encode(bytes(range(100, 148))).decode()
    text = f"-----BEGIN PRIVATE KEY-----\n{line}\n-----END PRIVATE KEY-----\n"
    write_files(workspace, {"deploy.txt": text})
    client = await after("echo >> dep*")
    patch = (await listed(client))["deploy.txt"]["patch"]
    assert "END PRIVATE KEY" in patch and line not in patch


async def test_a_title_is_listed_forked_and_deleted_with_its_session(after, cli, home):
    client = await after("true")
    await client.call("title", title="Sales\ntax")
    copy = (await client.call("fork"))["session"]
    lines = cli("sessions", "list").stdout.splitlines()
    assert lines[0].endswith("  fork: Sales tax") and lines[1].endswith("(open) Sales tax")
    cli("sessions", "delete", copy)
    assert not list(home.sessions.glob(f"*/{copy}*"))
