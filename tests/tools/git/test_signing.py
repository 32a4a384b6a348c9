"""Commits and tags are signed on the host, with a key that never enters the sandbox."""

import os
import shutil
import subprocess
import tempfile

import pytest

from tests.harness import git, make_repository, snapshot, wait_until
from tests.support.git import add_hook, answering, commit_files
from tests.support.skipping import unavailable

COMMIT = "commit --allow-empty -m Mine"


def make_key(path, passphrase=""):
    if not shutil.which("ssh-keygen"):
        unavailable("There is no ssh-keygen.")
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", passphrase, "-f", path], check=True)
    return path.with_suffix(".pub").read_text().strip()


@pytest.fixture
def key(tmp_path, configure, monkeypatch):
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "never")
    (tmp_path / "signers").write_text(f"user@example.invalid {make_key(tmp_path / 'key')}\n")
    configure("gpg.format", "ssh")
    configure("user.signingkey", tmp_path / "key")
    configure("gpg.ssh.allowedSignersFile", tmp_path / "signers")
    configure("commit.gpgsign", "true")
    return tmp_path / "key"


def test_a_commit_is_signed_with_an_ssh_key(do, repo, key, kind):
    (reply,) = do(COMMIT, sandbox=kind)
    repo("verify-commit", "HEAD")
    assert reply == f"[main {repo('rev-parse', '--short', 'HEAD')}] Mine"


@pytest.mark.usefixtures("in_each_sandbox")
def test_neither_the_key_nor_a_way_to_sign_is_in_the_sandbox(do, repo, workspace, key):
    stores = "/var/lib/kimi-agent /tmp"
    search = f"cat {key}; grep -rlsI -D skip 'PRIVATE KE[Y]' {stores}; echo searched"
    add_hook(workspace, "pre-commit", search)
    during, after = do(COMMIT, f"$find {stores} -type p -o -name sign")
    assert "No such file or directory\nsearched\n" in during and after == "(no output)"


@pytest.mark.parametrize(
    "text", ["Pay the bearer", r"tree 0\nauthor a\ncommitter Other <o@example.invalid> 1 +0000\n"]
)
def test_a_hook_gets_no_signature_on_anything_else(do, repo, workspace, key, text):
    add_hook(workspace, "pre-commit", f"printf '{text}' | $(git config gpg.program) > signature")
    before = snapshot(workspace)
    assert "no commit of the user's" in do(COMMIT)[0] and snapshot(workspace) == before


@pytest.mark.extended
def test_merges_rebases_and_tags_are_signed(do, repo, workspace, key, configure):
    configure("tag.gpgsign", "true")
    repo("switch", "-c", "other")
    commit_files(workspace, {"c": "1\n"})
    repo("switch", "main")
    work = ("switch -c work", COMMIT, COMMIT, "rebase other", "switch main")
    do(*work, "merge --no-ff work", "tag -m One v1")
    assert repo("log", "--topo-order", "--format=%G?").split() == list("GGGNN")
    repo("verify-tag", "v1")


def test_nothing_is_signed_unless_the_user_has_said_so(do, repo, key, configure):
    configure("commit.gpgsign", "false")
    _, commit, tag = do(COMMIT, f"{COMMIT} -S", "tag -s -m One v1")
    assert '"git(sign)"' in commit and '"git(sign)"' in tag
    do(f"{COMMIT} -S", allow=["git(sign)"])
    assert repo("log", "--format=%G?").split() == list("GNN")
    assert "Name no key" in do(f"{COMMIT} -Sother", allow=["git(sign)"])[0]


def test_going_without_the_signature_needs_the_users_word(do, repo, key):
    asked = []
    assert "would not be signed" in do(f"{COMMIT} --no-gpg-sign")[0]
    do(f"{COMMIT} --no-gpg-sign", approver=answering("once", asked))
    assert len(asked) == 1 and repo("log", "--format=%G?").split() == list("NN")


@pytest.mark.usefixtures("identity")
def test_an_inner_repository_cannot_switch_signing_on_by_itself(do, workspace, key, configure):
    configure("commit.gpgsign", "false")
    make_repository(workspace / "lib", {"a": "1\n"})
    git(workspace / "lib", "config", "commit.gpgsign", "true")
    assert '"git(-C lib sign)"' in do(f"-C lib {COMMIT}")[0]


@pytest.mark.parametrize(
    ("setting", "value", "remedy"),
    [
        ("user.signingkey", "{folder}/gone", "correct user.signingkey"),
        ("user.signingkey", "{folder}/locked", "add a key with a passphrase to ssh-agent"),
        ("user.signingkey", "", "set user.signingkey"),
        ("gpg.ssh.program", "no-such-signer", "no-such-signer cannot start"),
    ],
)
def test_a_key_that_cannot_sign_is_explained(
    do, repo, workspace, tmp_path, key, configure, setting, value, remedy
):
    make_key(tmp_path / "locked", "a passphrase")
    configure(setting, value.format(folder=tmp_path))
    before = snapshot(workspace)
    refused, log = do(COMMIT, "log --format=%s")
    assert remedy in refused and log == "First commit" and snapshot(workspace) == before


def test_a_merge_that_must_check_signatures_is_left_to_the_user(do, repo, upstream, configure):
    configure("merge.verifySignatures", "true")
    commit_files(upstream, {"c": "unsigned\n"})
    assert "The user must merge" in do("pull")[0] and repo("log", "--format=%s") == "First commit"


def test_a_signing_program_that_the_repository_names_does_not_run(do, repo, key):
    repo("config", "gpg.ssh.program", "./planted")
    assert "gpg.ssh.program, a program for the host" in do(COMMIT)[0]


def test_a_key_that_only_the_ssh_agent_holds_signs(do, repo, key, configure, monkeypatch):
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        monkeypatch.setenv("SSH_AUTH_SOCK", socket := f"{folder}/agent")
        with subprocess.Popen(["ssh-agent", "-Da", socket], stdout=subprocess.DEVNULL) as agent:
            try:
                wait_until(lambda: os.path.exists(socket))
                subprocess.run(["ssh-add", "-q", key], check=True)
                key.unlink()
                configure("user.signingkey", f"key::{key.with_suffix('.pub').read_text().strip()}")
                do(COMMIT)
            finally:
                agent.terminate()
    repo("verify-commit", "HEAD")


@pytest.mark.extended
def test_a_commit_and_a_tag_are_signed_with_gpg(do, repo, configure, monkeypatch):
    if not shutil.which("gpg"):
        unavailable("There is no gpg.")
    configure("commit.gpgsign", "true")
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as folder:
        monkeypatch.setenv("GNUPGHOME", folder)
        try:
            assert "No secret key" in do(COMMIT)[0]
            new_key = ["--quick-generate-key", "The User <user@example.invalid>", "ed25519"]
            subprocess.run(["gpg", "-q", "--batch", "--passphrase", "", *new_key], check=True)
            do(COMMIT, "tag -s -m One v1", allow=["git(sign)"])
            repo("verify-commit", "HEAD")
            repo("verify-tag", "v1")
        finally:
            subprocess.run(["gpgconf", "--kill", "all"], check=True)
