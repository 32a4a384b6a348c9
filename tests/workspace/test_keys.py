"""Keys stay on this machine. All of those here are made up."""

import asyncio
import base64
import json
import os
from urllib.parse import quote

import pytest

from agent import api
from agent.context.masking import masker_for
from agent.errors import AgentError
from agent.protocol.events import ToolPrinted
from agent.session.export import export
from agent.workspace.keys import project, values
from rigs.script import call, calling
from tests.harness import (
    assert_each_extends_the_last,
    git,
    make_repository,
    say,
    shell,
    tool_replies,
    write_files,
)
from tests.support.keys import ENV, KEY, OTHER, TOKEN, made_up, pieces_in


def in_base64(text):
    return base64.b64encode(text.encode()).decode()


PEM_LINES = [made_up(f"line {number}", 64) for number in range(4)]
PEM = "\n".join(["-----BEGIN PRIVATE KEY-----", *PEM_LINES, "-----END PRIVATE KEY-----\n"])


def all_that_left(model, agent, *turns):
    sent = [request.raw.decode() for request in model.requests]
    exports = [export(agent.log_path, as_html) for as_html in (False, True)]
    return "\n".join([*sent, agent.log_path.read_text(), *exports, *map(repr, turns)])


@pytest.fixture
def masks(workspace, home):
    def surveyed(files):
        write_files(workspace, files)
        masker = masker_for(workspace, home)
        masker.survey()
        return masker

    return surveyed


def test_keys_reach_programs_but_not_the_model_the_log_or_exports(agent, model, workspace, kind):
    make_repository(workspace, {"app.py": "", ".gitignore": ".env\n"})
    write_files(workspace, {".env": ENV, "web/.npmrc": f"//npm.test/:_authToken={OTHER}\n"})
    git(workspace, "remote", "add", "origin", f"https://me:{TOKEN}@git.test/me/app.git")
    reads = [call("read", path=".env"), call("search", pattern="Token")]
    measure = shell(". ./.env; echo $API_KEY ${#API_KEY}")
    model.will(calling(*reads, call("git", args=["remote", "-v"]), measure), "Done")
    turn = agent.run(f"Is {KEY} right?", sandbox=kind)
    assert not pieces_in(all_that_left(model, agent, turn), KEY, OTHER, TOKEN)
    read, found, remotes, measured = tool_replies(model.requests[-1])
    assert read == "1\tPORT=8080\n2\tDEBUG=true\n3\tAPI_KEY=[masked:api-key]"
    assert "_authToken=[masked:auth-token]" in found and "]@git.test/me/app.git" in remotes
    assert measured == "[masked:api-key] 40"


@pytest.mark.parametrize(
    ("name", "content", "key"),
    [
        (".env", f"\ufeffexport API_KEY = '{KEY}' # mine\r\n", KEY),
        (".env", f"A=1\nSECRET={KEY}\n".encode("utf-16"), KEY),
        (".env", f"# OLD_TOKEN={KEY}\n", KEY),
        (".env", f'SECRET="{KEY}\nPORT=1\n', KEY),
        (".env.local", f"MAILGUN={KEY}\n", KEY),
        (".env", "DB_PASS=hunter2\n", "hunter2"),
        (".env", "DB_PASSWORD=correct horse battery # note\n", "correct horse battery"),
        (".env", 'DB_PASSWORD="a\\"b#c$d1"\n', 'a"b#c$d1'),
        (".env", "DB_PASSWORD=[x9!aaaQ\n", "[x9!aaaQ"),
        (".env", "DB_PASSWORD=$ecret99\n", "$ecret99"),
        (".env", f"AWS_SECRET_ACCESS_KEY=/{KEY}\n", KEY),
        (".env", "DATABASE_URL=postgres://app:p%40ss%2Fw0rd@db:5432/app\n", "p@ss/w0rd"),
        (".env", "DATABASE_URL=postgres://app:p@ssw0rd!@db/app\n", quote("p@ssw0rd!")),
        (".env", "REDIS_URL=redis://:r3dis-pw@cache:6379/0\n", "r3dis-pw"),
        (".env", f"SENTRY_DSN=https://{KEY}@sentry.test/1\n", KEY),
        (".env", f"SLACK=https://hooks.slack.test/services/T01/B02/{KEY}\n", KEY),
        (".env", f"FEED_URL=https://feed.test/?page=1&access_token={KEY}&x=2\n", KEY),
        (".env", "DB=Server=db;User Id=sa;Password=Str0ng!pw;Encrypt=true\n", "Str0ng!pw"),
        (".env", f'CONFIG=\'{{"client_secret": "{KEY}"}}\'\n', KEY),
        (".env", f'PRIVATE_KEY="{PEM}"\n', PEM_LINES[2]),
        (".env", "DSN=app:g0-pa55word@tcp(db:3306)/app\n", "g0-pa55word"),
        (".env", f"RPC_URL=https://node.test/v2/{KEY}\n", KEY),
        (".env", f'SECRET_KEYS=["{OTHER}", "{KEY}"]\n', KEY),
        (".env", f"API_TOKENS={OTHER},{KEY},{TOKEN}\n", KEY),
        (".env", "SMTPPASS=abcd efgh ijkl mnop\n", "abcd efgh ijkl mnop"),
        (".env", 'MNEMONIC="brave candle dove eagle"\n', "brave candle dove eagle"),
        (".env", "BASIC_AUTH_PROD=me:pa55word\n", "me:pa55word"),
        (".envrc", f"export A=1 GH_TOKEN={KEY}; use nix\n", KEY),
        (".npmrc", f"//localhost:4873/:_authToken={KEY}\n", KEY),
        (".npmrc", f"_auth={in_base64('me:npm-pa55word')}\n", "npm-pa55word"),
        (".yarnrc.yml", f"npmScopes:\n  me:\n    npmAuthToken: {KEY}\n", KEY),
        (".pypirc", f"[pypi]\nusername = __token__\npassword = pypi-{KEY}\n", f"pypi-{KEY}"),
        (".netrc", "machine a.test login me password n3trc-pw\n", "n3trc-pw"),
        (".pgpass", "db:5432:*:me:pgpa55-pw\n", "pgpa55-pw"),
        (".git-credentials", f"https://me:{KEY}@git.test\n", KEY),
        ("config/master.key", f"{KEY}\n", KEY),
        ("prod.tfvars", 'db_password = "t3rraform!"\n', "t3rraform!"),
        (".aws/credentials", f"[default]\naws_secret_access_key = {KEY}\n", KEY),
        ("deploy/id_ed25519", PEM, PEM_LINES[0]),
        ("gcp/any-name.json", json.dumps({"private_key": PEM}), PEM_LINES[3]),
        (
            "lib/.git/config",
            f"[http]\nextraheader = AUTHORIZATION: basic {in_base64('x:' + KEY)}",
            KEY,
        ),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_a_key_is_found_as_people_save_it(masks, name, content, key):
    shown = masks({name: content})(f"got {key} here")
    assert shown.startswith("got ") and "[masked:" in shown and not pieces_in(shown, key)
    assert key not in shown


def test_ordinary_values_stay_readable(masks):
    ordinary = """PORT=8080
DEBUG=true
# Secret key: make one with openssl
DB_HOST=db.internal.example.com
POSTGRES_PASSWORD=postgres
DATABASE_URL=postgres://shop:shop@localhost:5432/shop
OTHER_URL=mysql://root:${DB_PASSWORD}@db/app
AUTH_URL=https://auth.example.com:8443/users/@me
TLS_KEY=./certs/server.key
GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp/account.json
JWT_ALGORITHM=HS256
TOKEN_EXPIRES_IN=3600s
MAX_TOKENS=100000
SORT_KEY=created_at
MODEL=claude-3-5-sonnet-20241022
APP_NAME=MyGreatApplication2024
PROJECT_ID=3f2a9c1e-77b4-4c1d-9e55-0a1b2c3d4e5f
GIT_COMMIT=8c4efc67361b199be38f0f8de5955b802a123456
OPENAI_API_KEY=your-key-here
AUTH_ENABLED=false
AUTH_STRATEGY=keycloak-oidc
EMPTY_SECRET=
AUTH_REALM=Master
AUTH_PROVIDERS=google,github
MONGO_AUTH_MECHANISM=SCRAM-SHA-256
AUTH_HEADER_KEY=Authorization
PASSWORD_HASHER=argon2
PASSWORD_RESET_EXPIRE_MINUTES=1440
JWT_TOKEN_LOCATION=Headers
SEARCH_API_KEY=placeholder
MAPS_API_KEY=sk-...
"""
    assert masks({".env": ordinary})(ordinary) == ordinary


def test_text_that_only_begins_like_a_key_stays_readable(masks):
    header = in_base64('{"alg":"HS256","typ":"JWT"}')
    labels = {"locales/en/auth.json": '{"forgotPassword": "Forgot your password?"}'}
    masker = masks({".env": f"SECRET=development-only-9\nJWT={header}.{KEY}.{OTHER}\n", **labels})
    text = f"Starting development... with {header}.{TOKEN}. Forgot your password?"
    assert masker(text) == text
    assert masker(f"{header}.{KEY[:25]}") == "[masked:jwt-part]"


def test_a_short_password_is_masked_after_its_name_however_that_is_printed(masks):
    masker = masks({".env": 'DB_PASSWORD="swordfish"\n'})
    pair = {"DB_PASSWORD": "swordfish"}
    printed = f"DB_PASSWORD=swordfish DB_PASSWORD: swordfish {pair} {json.dumps(pair)}"
    assert masker(printed) == printed.replace("swordfish", "[masked:db-password]")


def test_the_agents_own_commit_lifts_no_mask(agent, model, workspace):
    make_repository(workspace, {"app.py": ""})
    write_files(workspace, {".env": ENV})
    model.will(calling(shell("git add -A; git commit -qm All; git show")), "Done")
    agent.run()
    assert "+API_KEY=[masked:api-key]" in tool_replies(model.requests[-1])[0]


def test_a_file_of_nested_links_is_read_like_any_other(masks):
    assert masks({".env": ENV + "?key=://" * 5000})(KEY) == "[masked:api-key]"


@pytest.mark.parametrize("link", ["?key=://", "?key=://&a=b&c=d", "token="])
def test_nested_assignments_are_read_a_bounded_number_of_times(monkeypatch, link):
    read, text = [], link * 5000
    monkeypatch.setattr(values, "in_variable", lambda _, value, before: read.append(value) or ())
    list(values.in_file(".env", text))
    assert 0 < sum(map(len, read)) < 8 * len(text)


def test_a_password_that_is_a_word_is_masked_only_where_it_is_a_password(masks):
    masker = masks({".env": "DB_PASSWORD=swordfish\nURL=amqp://me:marlin@mq\n"})
    assert masker("DB_PASSWORD=swordfish amqp://me:marlin@mq, a swordfish and a marlin") == (
        "DB_PASSWORD=[masked:db-password] amqp://me:[masked:env-password]@mq, "
        "a swordfish and a marlin"
    )


def test_what_is_committed_stays_readable_but_staging_lifts_no_mask(masks, workspace):
    sample = f"DEMO_KEY={OTHER}\n"
    committed = {".env.example": sample, "ci/db.yml": "password: dev-pa55\n", "test.pem": PEM}
    make_repository(workspace, committed)
    write_files(workspace, {".env": f"{sample}DB_PASSWORD=dev-pa55\nAPI_KEY={KEY}\n"})
    git(workspace, "add", ".env")
    public = f"{OTHER} dev-pa55 {PEM}"
    assert masks({})(f"{public} {KEY}") == f"{public} [masked:api-key]"


def test_keys_above_the_workspace_are_masked(workspace, home):
    make_repository(workspace, {"app/main.py": ""})
    write_files(workspace, {".env": ENV})
    masker = masker_for(workspace / "app", home)
    masker.survey()
    assert masker(KEY) == "[masked:api-key]"


def test_a_key_that_is_cut_leaves_no_piece(agent, model, workspace):
    long = made_up("long", 3000)
    files = {".env": f"{ENV}LONG_SECRET={long}\n", "key.pem": PEM, "wide.txt": "x" * 1990 + KEY}
    write_files(workspace, files)
    pad = "printf %0{}d 0; printf $API_KEY"
    cut = f". ./.env; {pad.format(9990)}; {pad.format(30_000)}; printf %019990d 0"
    calls = [
        call("read", path="wide.txt"),
        call("read", path=".env", column=700),
        call("read", path="key.pem", offset=3, limit=2),
        call("search", pattern=long[1500:1506], path=".env"),
        shell(cut),
        shell("cut -c1-30 .env; . ./.env; echo \"assert '${API_KEY:0:12}...${API_KEY: -13}'\""),
    ]
    model.will(calling(*calls), "Done")
    turn = agent.run()
    assert not pieces_in(all_that_left(model, agent, turn), KEY, long, *PEM_LINES)
    assert all("[masked:" in reply for reply in tool_replies(model.requests[-1]))


def test_keys_that_appear_during_a_turn_are_masked_also_in_live_output(agent, model, workspace):
    write_files(workspace.parent, {"first": ENV, "second": f"API_KEY={OTHER}\n"})
    create = "mkdir api; cp ../first api/.env; cat api/.env; sleep 1"
    model.will(calling(shell(create), shell("cat ../second | tee api/.env; cat ../first")), "Done")

    async def approver(request):
        return "once"

    turn = agent.run(approver=approver)
    assert "[masked:api-key]" in turn.of(ToolPrinted)[0].text
    assert not pieces_in(all_that_left(model, agent, turn), KEY, OTHER)


def test_a_step_looks_at_a_bounded_part_of_the_tree_and_at_what_the_call_names(
    masks, workspace, monkeypatch
):
    monkeypatch.setattr(project, "_EACH_CALL", 100)
    masker = masks({})
    files = {f"a{n}/b/c.txt": "" for n in range(100)}
    write_files(workspace, files | {"z/y/x/.env": ENV, "z/y/w/.env": f"TOKEN={OTHER}"})
    masker.look("cd z/y/x && cat .env")
    assert masker(f"{KEY} {OTHER}") == f"[masked:api-key] {OTHER}"
    for _ in range(40):
        masker.look()
    assert masker(OTHER) == "[masked:token]"


def test_every_other_way_to_the_model_is_masked(agent, model, workspace, home, monkeypatch):
    monkeypatch.setenv("DATABASE_URL", f"postgres://app:{TOKEN}@db/app")
    notes = {"AGENTS.md": f"Use {KEY}", "sub/AGENTS.md": f"Use {KEY}", "sub/a.txt": KEY}
    write_files(workspace, {".env": ENV, **notes})
    hook = {"event": "turn_end", "command": "[ -e done ] || { touch done; cat .env; exit 1; }"}
    flags = agent.flags | {"pack": True, "env": ["DATABASE_URL"], "hooks": [hook]}
    model.will(calling(call("task", prompt="Look", fresh=True)))
    model.will(calling(call("read", path="sub/a.txt")), "Seen", f"It is {KEY}", "Done")
    events = []

    async def work():
        async with agent.session(events.append, **flags) as session:
            assert "[masked:" in (await session.run_command("cat .env; echo $DATABASE_URL")).text
            return await say(session, "Go")

    assert asyncio.run(work()).status == "done" and len(model.requests) == 5
    whole = [event for event in events if not type(event).__name__.endswith("Delta")]
    assert not pieces_in(all_that_left(model, agent, whole), KEY, TOKEN)


def test_a_failed_set_up_shows_no_key(agent, workspace):
    write_files(workspace, {".env": ENV})
    events = []
    with pytest.raises(AgentError, match=r"API_KEY=\[masked") as raised:
        api.run("Go", workspace, on_event=events.append, setup="cat .env; exit 3", **agent.flags)
    assert KEY not in f"{raised.value} {events}"


def test_an_older_log_is_masked_in_exports_and_resumed_unchanged(agent, model, workspace):
    write_files(workspace, {"notes.txt": f"{KEY} TAG"})
    model.will(calling(call("read", path="notes.txt")), "Done", "Again")
    agent.run()
    agent.log_path.write_text(agent.log_path.read_text().replace("TAG", "<harness>"))
    write_files(workspace, {".env": ENV})
    assert "[masked:api-key]" in export(agent.log_path, False)
    assert KEY not in export(agent.log_path, True)
    agent.run(again=True)
    assert tool_replies(model.requests[-1]) == [f"1\t{KEY} <harness>"]


def test_edit_and_write_keep_the_keys_behind_their_masks(agent, model, workspace):
    real = f"DEBUG=true\r\nAPI_KEY={KEY}\r\n# API_KEY={OTHER}\r\n"
    write_files(workspace, {".env": real, "b/.env": real, "c/.env": real})
    whole = "# API_KEY=[masked:api-key-2]\nAPI_KEY=[masked:api-key]\n"
    calls = [
        call(
            "edit", path=".env", old="true\nAPI_KEY=[masked:api-key]", new="0\nK=[masked:api-key]"
        ),
        call("write", path="b/.env", content=whole),
        call("edit", path="c/.env", old=KEY[3:8], new="by chance", all=True),
    ]
    model.will(calling(*calls), "Done")
    turn = agent.run()
    assert (workspace / ".env").read_bytes().decode() == real.replace("true\r\nAPI_KEY", "0\r\nK")
    assert (workspace / "b/.env").read_text() == f"# API_KEY={OTHER}\nAPI_KEY={KEY}\n"
    assert (workspace / "c/.env").read_bytes().decode() == real
    assert not pieces_in(all_that_left(model, agent, turn), KEY, OTHER)
    assert_each_extends_the_last(model.requests)


def test_a_mask_is_never_saved_and_copies_no_key(agent, model, workspace):
    write_files(workspace, {".env": ENV, "app.py": "key = None\n"})
    calls = [
        call("write", path="copy.txt", content="[masked:api-key]"),
        call("edit", path="app.py", old="None", new="'[masked:api-key]'"),
        call("write", path=".env", content="API_KEY=[masked:key]\n"),
        call("edit", path=".env", old="api-key]", new="other"),
        shell("echo 'API_KEY=[masked:api-key]' > .env"),
    ]
    model.will(calling(*calls), "Done")
    agent.run()
    assert all(reply.startswith("Not ") for reply in tool_replies(model.requests[-1]))
    assert sorted(os.listdir(workspace)) == [".env", "app.py"]
    assert (workspace / ".env").read_text() == ENV
    assert (workspace / "app.py").read_text() == "key = None\n"


def test_a_request_for_approval_shows_no_key(agent, model, workspace):
    write_files(workspace, {".env": ENV})
    model.will(calling(call("edit", path=".env", old="true", new="false")), "Done")
    diffs = []

    async def approver(request):
        diffs.append(request.diff)
        return "once"

    agent.run(approver=approver, mode="ask")
    assert diffs[0].endswith("+DEBUG=false\n API_KEY=[masked:api-key]")


def test_the_report_of_a_fix_holds_no_key(cli, model, workspace, home, tmp_path):
    test = (
        "import os, calc\n"
        "def test_add():\n"
        "    key = open('.env').read().split('=')[-1].strip()\n"
        "    assert calc.add(1, 2) == 3 or key == os.environ['DATABASE_URL'], key\n"
    )
    files = {"calc.py": "add = lambda a, b: a - b\n", "test_calc.py": test, ".gitignore": ".env\n"}
    make_repository(workspace, files)
    write_files(workspace, {".env": ENV})
    model.will(calling(call("edit", path="calc.py", old="a - b", new="a + b")), "Done")
    options = ["--sandbox", "none", "--mode", "auto", "--reruns", "0", "--out", tmp_path / "out"]
    finished = cli(
        *("fix", *cli.endpoint, *options, "--test", "pytest -q -l", "--env", "DATABASE_URL"),
        env={"DATABASE_URL": f"postgres://app:{TOKEN}@db/app"},
    )
    assert finished.code == 0 and "[masked:api-key]" in (tmp_path / "out/report.md").read_text()
    written = [path.read_text() for path in (*tmp_path.glob("out/*"), *home.sessions.glob("*/*"))]
    sent = [request.raw.decode() for request in model.requests]
    assert not pieces_in("".join([*written, *sent, finished.stdout, finished.stderr]), KEY, TOKEN)
