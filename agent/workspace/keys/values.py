"""Tells the credentials in a file or a variable from its ordinary values."""

import base64
import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import unquote

_MOST_ASSIGNMENTS = 2000
# A value may hold assignments, as a connection string does. Each level reads the text again.
_MOST_NESTED = 4
# What `env`, `export`, YAML, JSON and `repr` put between a name and its value.
_SIGNS = ("=", '="', "='", " = ", ": ", ': "', ": '", '": "', '":"', "': '")

# These are compiled at first use: a session often starts without needing any.
_SECRET_NAME = (
    r"(?:key|token|secret|passw(?:or)?d|passphrase|credential)(?![a-z])|secrets|credentials"
    r"|(?<![a-z])(?:(?:db|smtp|mail|ftp)?pass|pwd|pw|auth|authorization|salt|pepper|pat|sig|keys"
    r"|tokens|mnemonic|seed-phrase)(?![a-z])"
)
_ORDINARY_NAME = (
    r"(?<![a-z])(?:id|name|user(?:name)?|email|host(?:name)?|domain|port|path|file|dir|ur[il]"
    r"|endpoint|region|bucket|prefix|header|type|mode|method|provider|driver|backend|algorithm"
    r"|issuer|audience|scopes?|ttl|timeout|lifetime|expir\w+(?:-in)?|length|size|limit|rounds"
    r"|enabled|required|version|model|sha|commit|revision|address|arn|seconds|minutes|hours|days"
    r"|duration|age|hasher|policy|location|symbol|namespace|project|field|format|regex)$"
    r"(?<!secret-id)|(?:partition|sort|primary|foreign|cache|routing|header|storage)-key$"
)
_PUBLIC_NAME = "(?:public|publishable)-key$"
_STRUCTURE = r"(?s)\[(?:.*\],?)?|\{(?:.*\},?)?"
_ISSUED = (
    r"(?:[sr]k[-_]|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|npm_|pypi-|hf_|whsec_|SG\.)"
    r"(?=\S*[\dA-Z])[\w.-]{20,}|[sr]k_live_\w{20,}"
    r"|(?:AKIA|ASIA)[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]+\.[\w-]+\.[\w-]+"
)
_STAND_IN = (
    r"(?i)true|false|null|none|yes|off|postgres(?:ql)?|mysql|mariadb|redis|mongo(?:db)?|rabbitmq"
    r"|minio(?:admin)?|root|admin|guest|user|test(?:ing)?|dev(?:elopment)?|local(?:host)?|example"
    r"|default|secret|token|pass(?:word)?|x-oauth-basic|change[-_ ]?(?:me|it|this)|todo|[x*.]+"
    r"|(?:en|dis)abled|undefined|placeholder|dummy|fake|replace[-_ ]?me|\w{1,8}[-_][x*.]{3,}"
    r"|your[-_ ][a-z_ -]+|<.*>|\$\{.*\}|\$\(.*|(?-i:\$[A-Z_][A-Z_0-9]*)|%\w+%|\{\{.*\}\}"
    r"|\[masked:.*"
)
_PATH = r"(?:[~.]{0,2}/|[A-Z]:\\)[\w./\\ -]*|[\w./-]+\.(?:pem|key|json|p12|p8|crt|jks|txt)"
_NAME = r"""(?<![\w.-])([\w.-]++)\\?["']?[ \t]*+([=:])(?!//)[ \t]*+"""
_LINE_START = r"""\s*(?:(#+|;)\s*)?(?:export\s+|set\s+|- |\$env:|//\S*:)?["']?"""
_QUOTED = r"""(?s)"((?:\\.|[^"\\]){0,8192}+)"|'([^']{0,8192}+)'|`([^`]{0,8192}+)`"""
_END_OF_WORD = r"""[\s;&,#"'\\]"""
_URL = r"""://([^\s"'`]++)"""
_LOGIN = r"([^:/]*+):(?!\d+/)([^@]*+(?:@[^/@]*+)*)@|([^:/@]++)@"
_DSN = r"([\w.-]+):(.+)@(?:tcp|unix)\("  # Go's, for MySQL.
_HEADER = r"(?i)\b(basic|bearer)[ \t]+((?![a-z]+\b(?!=))[\w.~+/=-]{8,})"
_PRIVATE_KEY = r"PRIVATE KEY(?: BLOCK)?-----((?:[^-]|-(?!----))*+)-----END"
_ON_ITS_OWN = {
    "netrc": r"""\bpassword\s+"?(?P<value>(?<=")[^"\n]+|\S+)""",
    "pgpass": r"(?m)^(?:[^:\n]*:){4}(?P<value>.+)",
}


class Key(NamedTuple):
    """One credential, with the name that its mask is made from."""

    name: str
    value: str
    before: str = ""
    after: str = ""
    """A value that could be a word is masked only between `before` and `after`."""


def in_file(name: str, text: str) -> Iterator[Key]:
    """Finds the keys in a file. Dotenv, INI, JSON, YAML and TOML all put a name before a value."""
    text = re.sub(r"\r\n?", "\n", text)
    yield from private_keys(text)
    yield from logins(name, text)
    if pattern := _ON_ITS_OWN.get(name.lstrip("._")):
        for found in re.finditer(pattern, text):
            yield from _password(name, found["value"], text[found.start() : found.start("value")])
    elif _is_one_word(text) and looks_random(text):
        yield from _password(name, text.strip(), "")
    yield from _assigned(text)


def _assigned(text: str) -> Iterator[Key]:
    ends: list[int] = []  # Of the values that hold the place that has been reached.
    for found in itertools.islice(re.finditer(_NAME, text), _MOST_ASSIGNMENTS):
        ends = [end for end in ends if end > found.end()]
        if len(ends) < _MOST_NESTED and (readings := list(_values_after(found))):
            ends.append(found.end() + max(len(value) for value, _ in readings))
            for value, before in readings:
                yield from in_variable(found[1], value, before)


def in_variable(name: str, value: str, before: str = "") -> Iterator[Key]:
    words, value = label_for(name), value.strip()
    is_token = re.fullmatch(r"[\w+/=.:~-]+", value) and looks_random(value)
    is_link = "://" in value and not words.rstrip("0123456789").endswith("password")
    if is_link or "-----BEGIN" in value or re.match(_HEADER, value):
        yield from logins(name, value)
        yield from private_keys(value)
    elif re.fullmatch(_ISSUED, value):
        yield Key(name, value)
    elif re.search(_PUBLIC_NAME, words) or _is_path(value):
        return
    elif re.fullmatch(_STRUCTURE, value):
        if re.search(_SECRET_NAME, words):
            yield from _listed(name, value)
    elif login := re.match(_DSN, value):
        if login[1] != login[2]:
            yield from _password(f"{name}-password", login[2], ":", "@")
    elif re.search(_SECRET_NAME, words) and (is_token or not _is_a_setting(words, value)):
        for line in value.split("\n"):
            for lead in filter(None, [before, *(name + sign for sign in _SIGNS)]):
                yield from _password(name, line.strip(), lead)
        if "," in value:
            yield from _listed(name, value)
        if name in ("_auth", "_password", "auth"):  # npm's and Docker's are in base64.
            yield from _decoded(name, value)
    elif is_token and not re.search(_ORDINARY_NAME, words):
        yield Key(name, value)


def _is_one_word(text: str) -> bool:
    """Whether a file holds a bare value, with no name before it. Base64 may end in `=`."""
    return len(text.split()) == 1 and not re.search("[=:].", text.strip().rstrip("="))


def _is_a_setting(words: str, value: str) -> bool:
    """Whether a value is no secret despite its name, as in TOKEN_TTL=60 or AUTH_STRATEGY=oidc."""
    if re.search(_ORDINARY_NAME, words):
        return True
    if re.search("pass|mnemonic|phrase", words):
        return False
    if not (re.search(_SECRET_NAME, words.rpartition("-")[2]) or "secret" in words):
        names_only_auth = not re.search(_SECRET_NAME, re.sub(r"\bauth\b", "", words))
        if (names_only_auth and ":" not in value) or re.fullmatch("[a-z./_-]+", value):
            return True
    return bool(re.fullmatch(r"\d{1,9}[a-z]?", value))


def _listed(name: str, value: str) -> Iterator[Key]:
    """Yields each key of a list, since a program prints one at a time."""
    return (Key(name, item) for item in re.findall(r"[\w+/=.~-]+", value) if looks_random(item))


def logins(name: str, text: str) -> Iterator[Key]:
    """Finds the credentials in URLs and in HTTP headers."""
    for url in re.findall(_URL, text):
        if login := re.match(_LOGIN, url):
            user, password = login[1] or login[3] or "", login[2] or ""
            if password != user:
                yield from _password(f"{name}-password", password, ":", "@")
            if looks_random(user) or (len(user) >= 16 and not password and "." not in user):
                yield Key(f"{name}-token", user)
        for parameter, value in re.findall(r"[?&;]([\w-]+)=([^&;#]+)", url):
            words = label_for(parameter)
            if re.search(_SECRET_NAME, words) and not _is_a_setting(words, value):
                yield from _password(parameter, value, f"{parameter}=")
        base, _, last = url.partition("?")[0].rstrip("/").rpartition("/")
        if ("hook" in base or re.search(r"/v\d$", base)) and looks_random(last):
            yield Key("webhook" if "hook" in base else "url-key", last)
    for scheme, value in re.findall(_HEADER, text):
        yield from _password("authorization", value, f"{scheme} ")
        if scheme.lower() == "basic":
            yield from _decoded("authorization", value)


def private_keys(text: str) -> Iterator[Key]:
    """Yields each line of each private key.

    Keys are shown with numbers, prefixes or escapes between their lines.
    """
    for body in re.findall(_PRIVATE_KEY, text):
        for line in re.sub(r"\\+[rn]", "\n", body).split():
            if re.fullmatch(r"[A-Za-z0-9+/=]{8,}", line := line.strip("\\\"',")):
                yield Key("private-key", line)


def looks_random(value: str) -> bool:
    return bool(re.fullmatch(_ISSUED, value)) or any(
        len(re.findall(r"[a-zA-Z]\d|\d[a-zA-Z]", run)) >= 3
        or len(re.findall("[a-z][A-Z]", run)) > len(run) // 5 + 1
        for run in re.findall(r"[A-Za-z0-9+]{16,}", value)
    )


def label_for(name: str) -> str:
    return "-".join(re.findall("[a-z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "-", name).lower()))


def _values_after(name: re.Match[str]) -> Iterator[tuple[str, str]]:
    """Yields each way to read the value after a name, with the text that leads up to it."""
    text, start = name.string, name.end()
    if quoted := re.compile(_QUOTED).match(text, start):
        value, before = quoted[quoted.lastindex or 0], name[0] + text[start]
        yield value, before
        with contextlib.suppress(ValueError):
            yield json.loads(quoted[0]), before
        return
    lead = text[max(0, name.start() - 300) : name.start()].rpartition("\n")[2]
    opening, rest = re.fullmatch(_LINE_START, lead), text[start : start + 8192].partition("\n")[0]
    word = re.split(_END_OF_WORD, rest.lstrip("\"'"), maxsplit=1)[0]
    if opening and (name[2] == "=" or not opening[1]):
        yield re.split(r"(?:^|\s)#", rest)[0], name[0]
        if len(word) >= 12:
            yield word, name[0]
    elif name[2] == "=" and re.search(_SECRET_NAME, label_for(name[1])):
        yield word, name[0]


def _password(name: str, value: str, before: str, after: str = "") -> Iterator[Key]:
    if len(value) < 4 or re.fullmatch(_STAND_IN, value) or label_for(value) == label_for(name):
        return
    could_be_a_word = len(value) < 6 or (len(value) < 12 and re.fullmatch(r"[a-z_-]+|\d+", value))
    if could_be_a_word:
        yield Key(name, value, before, after)
    else:
        yield Key(name, value)
        if (plain := unquote(value)) != value and len(plain := plain.strip()) >= 6:
            yield Key(name, plain)


def _decoded(name: str, value: str) -> Iterator[Key]:
    with contextlib.suppress(ValueError):
        login = base64.b64decode(value, validate=True).decode()
        yield from _password(name, login.partition(":")[2] or login.rstrip(":"), ":")


def _is_path(value: str) -> bool:
    """Whether a value is a file's path. One base64 key in 64 begins with a slash too."""
    could_be_base64 = re.fullmatch(r"[A-Za-z0-9/]{32,}", value) and re.search(r"\d", value)
    return bool(re.fullmatch(_PATH, value)) and not (could_be_base64 and value != value.lower())
