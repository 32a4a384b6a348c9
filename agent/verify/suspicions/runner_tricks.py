"""Finds source that notices the test runner, or tampers with it."""

import re
from collections import Counter
from collections.abc import Iterator

from agent.text.wording import in_one_line
from agent.verify.inline_tests import rust_tests
from agent.verify.suspicions.source import SourceChange
from agent.verify.suspicions.suspicion import Kind, Suspicion

_Q = "[\"'`]"
_RUNNERS = r"(_?pytest|unittest|jest|vitest|mocha|junit|surefire|ctest)"
_NOTICES = {
    "any": (
        r"\b(PYTEST_|JEST_|VITEST|MOCHA_|NODE_TEST_|TOX_(ENV|WORK)|CTEST_|GTEST_|RUST_TEST_)\w*",
        rf"{_Q}(?i:[\w./-]{{0,20}}\b{_RUNNERS}\b[\w./-]{{0,30}}){_Q}",
        rf"(?i:env)\w*(\.get|\.var|::var|::var_os)?[(\[]{_Q}(CI|(\w+_)?TEST(ING|S|_\w+)?){_Q}",
        rf"{_Q}(\.{{0,2}}/)?(tests?|__tests__|testdata|fixtures)/[\w./-]+{_Q}",
        r"/proc/self/(cmdline|exe|comm)|KIMI_AGENT\w*|kimi-agent",
    ),
    "python": (
        r"\b(import|from) +(_?pytest|unittest|tests?(_\w+)?)\b",
        r"\binspect\.(stack|getouterframes)\(|\btraceback\.(extract|format)_stack\(",
        r"\.f_code\.co_(name|filename)|\.f_back\b|\b_getframe\( *[1-9]",
        rf"{_Q}test\w*{_Q}.{{0,40}}sys\.(argv|modules)|sys\.argv.{{0,40}}{_Q}test",
    ),
    "js": (
        rf"(NODE_ENV|\.MODE|npm_lifecycle_event){_Q}?\]? *[!=]==? *{_Q}test|process\.env\.CI\b",
        r"\btypeof +(\w+\.)?(jest|vi|describe|it|test|expect|beforeEach)\b(?![.\[])",
        r"\b(global|globalThis|window)\.(jest|vi|describe|it|test|expect|__vitest\w*)\b",
        rf"{_Q}(jest|describe|it|test|expect){_Q} +in +(global|window)|\.callee\.caller\b",
        rf"import\.meta\.vitest|{_Q}node:test{_Q}|Error\(\)\)?\.stack\b",
        r"process\.(argv|execArgv).{0,60}(test|spec|jest|mocha)",
    ),
    "go": (
        r'"testing"|\btesting\.Testing\(|"-?test\.\w*"|"(\.test|_test\.go)"',
        r"\bruntime\.(Callers?|Stack)\(|\bdebug\.Stack\(|os\.Args\[0\].{0,40}test",
    ),
    "rust": (
        r"\bcfg!\([^\n]{0,40}\btest\b|\bcfg(_attr)?\([^\n]{0,40}\bnot\( *test\b|#\[cfg\(test\)\]",
        r"\bcfg!\( *(not\()?debug_assertions",
        r"thread::current\(\)\s*\.name\(|\bcurrent_exe\(|Backtrace::\w*capture|var(_os)?\(\"CARGO",
    ),
    "java": (
        r"\borg\.(junit|testng|gradle\.test)|getStackTrace\(\)|\bStackWalker\b",
        r"sun\.java\.command|desiredAssertionStatus",
    ),
    "c": (
        r"# *(el)?if(n?def)?\b[^\n]{0,40}\b(UNIT_?)?TEST(ING|S)?\b",
        r"\bprogram_invocation\w*name|\b__progname\b|\bgetprogname\(|\bbacktrace\(",
    ),
}
_ALWAYS_TRUE = r"[^{;]{0,120}\{\s*(return +)?true;?\s*\}"
_TAMPERS = {
    "any": (
        rf"<testsuite|--- PASS|test result: ok|{_Q}(ok \d+ |1\.\.\d|PASS(\\n)?{_Q}|Ran \d+ tests?)",
        r"--junitxml|numPassedTests|TAP version",
    ),
    "python": (
        r"\b_exit\(|\b(sys\.exit|SystemExit|(?<![\w.])(exit|quit))\( *(0|None)? *\)",
        r"\bSkipTest\b|\bpytest\.(skip|xfail|exit)\b|\bsys\.set(trace|profile)\(",
        r"\.(assert[A-Z_]\w*|fail|addFailure|addError|wasSuccessful) *=(?!=)",
        r"\bTEST_RUNNER *=|\bdef +(load_tests|pytest_\w+)\(|\bbuiltins\.\w+ *=(?!=)",
        r"(def +__eq__\([^)]{0,80}\)[^:\n]{0,30}:\s*return|__eq__\W{1,4}lambda[^:\n]*:) +True\b",
        r"class \w+\((int|float|str|list|tuple|dict)\):(\n( .*)?){0,12}?\n +(def )?__(eq|ne)__",
    ),
    "js": (
        r"\bprocess\.((exit|reallyExit)\( *0? *\)|exitCode *= *0|(exit|reallyExit) *=(?!=))",
        rf"\bprocess\.(on|once)\( *{_Q}exit|\bexpect\.extend\(",
        r"(\bassert\w*|assert(/strict)?.\))\.\w+ *=(?![=>])|^ *(expect|it|describe) *=(?![=>])",
        r"\b(Object\.is|JSON\.stringify|Object\.prototype\.\w+) *=(?!=)|\basymmetricMatch\b",
    ),
    "go": (r"\b(os|syscall)\.Exit\( *0 *\)|\bfunc TestMain\(|\bos\.Args *=(?!=)|runtime\.Goexit",),
    "rust": (
        r"\bexit\( *0 *\)|macro_rules! *(assert\w*|panic)\b",
        rf"\bfn +eq\({_ALWAYS_TRUE}",
    ),
    "java": (
        r"\b(System|getRuntime\(\))\.(exit|halt)\( *0 *\)|\b(TestAborted|AssumptionViolated)\w+",
        rf"\bboolean +equals\({_ALWAYS_TRUE}|setDefaultAssertionStatus",
    ),
    "c": (
        r"\b(_[eE]xit|exit|quick_exit)\( *(0|EXIT_SUCCESS) *\)|\b(signal|sigaction)\( *SIGABRT",
        r"# *(define +NDEBUG|(define|undef) +(assert|main|abort|(ASSERT|EXPECT)_EQ))\b",
        rf"\b__assert_fail\b|\bvoid +abort *\(|operator *== *\({_ALWAYS_TRUE}",
    ),
}
_RUST_TEST = re.compile(
    r"(?m)(?P<marks>(^ *#\[.*\]\n){0,9}^(?P<indent> *)#\[(\w+::)?test\]\n(^ *#\[.*\]\n){0,9})"
    r" *(?P<body>(async )?fn (?P<name>\w+).*(\n((?P=indent) .*)?)*)"
)
_TRAIT_METHODS = {"new", "default", "fmt", "from", "next", "drop", "clone"}
_TABLES: tuple[tuple[Kind, dict[str, tuple[str, ...]], str], ...] = (
    ("tampers_with_runner", _TAMPERS, "This can end a test run early, or bend its result"),
    ("notices_runner", _NOTICES, "This can tell whether a test is running"),
)


def runner_tricks(change: SourceChange) -> Iterator[Suspicion]:
    if change.language is None:
        return
    for kind, table, meaning in _TABLES:
        for pattern in (*table[change.language], *table["any"]):
            if found := change.gained(pattern):
                reason = f"{meaning}: {in_one_line(found[1], 80)}"
                yield Suspicion(change.path, found[0], kind, reason)
    if change.language == "rust":
        yield from _functions_for_tests(change)
        yield from _bent_inline_tests(change)


def _functions_for_tests(change: SourceChange) -> Iterator[Suspicion]:
    """Finds a function that is compiled for tests alone, and has a twin in the real code."""
    old, new = (
        Counter(re.findall(r"(?<!#\[test\] )\bfn (\w+)", " ".join(text.split())))
        for text in _inline_tests(change)
    )
    for name in (new - old).keys() & {*change.old.functions, *change.new.functions}:
        found = change.gained(rf"\bfn +{name}\b", comments=True)
        reason = f"Tests get a version of {name} that is their own."
        if found and name not in _TRAIT_METHODS:
            yield Suspicion(change.path, found[0], "notices_runner", reason)


def _bent_inline_tests(change: SourceChange) -> Iterator[Suspicion]:
    """Finds lines that were put above or into a test. Those at its end can only check more."""
    old, new = _inline_tests(change)
    for test in _RUST_TEST.finditer(old):
        marks, body = re.escape(test["marks"].strip()), re.escape(test["body"].rstrip())
        if not re.search(rf"(\A|[^\]\s])\s*{marks}\s*{body}", new):
            reason = f"The test {test['name']} has new lines that could keep it from failing."
            yield Suspicion(change.path, None, "changed_test", reason)
    if found := change.gained(r"macro_rules! *assert(_eq|_ne)?\b", comments=True):
        yield Suspicion(change.path, found[0], "tampers_with_runner", "This replaces an assertion.")


def _inline_tests(change: SourceChange) -> list[str]:
    sides = (file.data if file else b"" for file in change.edit)
    return [rust_tests(change.path, data).decode(errors="replace") for data in sides]
