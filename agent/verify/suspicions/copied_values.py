"""Finds source that answers with the test's own values, and does not compute them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

from agent.text.wording import in_one_line
from agent.verify.suspicions.source import FUNCTIONS, SourceChange, function_name, text_of, walk
from agent.verify.suspicions.suspicion import Suspicion

if TYPE_CHECKING:
    from tree_sitter import Node

Value = str | float
_LITERAL = re.compile(
    r""""((?:[^"\\\n]|\\.){0,400})"|(?<![&<])'((?:[^'\\\n]|\\.){0,400})'|`([^`\n]{0,400})`"""
    r"|(?<![\w.])(\d[\d_]{0,30}(?:\.\d+)?)(?:[fFlLuUdn]{1,3}|[iuf]\d\d?|usize)?(?![\w])"
)
# Honest code compares with these and returns them all the time.
_TRIVIAL: set[Value] = {0, 1, "", " ", "0", "1", "\\n", "true", "false", "null"}
_NEARBY_LINES = 3
_BRANCHES = {
    *("if_statement", "if_expression", "elif_clause", "ternary_expression"),
    *("conditional_expression", "match_arm", "case_clause", "switch_case", "expression_case"),
    *("case_statement", "switch_block_statement_group", "switch_rule"),
}
_COMPARISONS = {"binary_expression", "comparison_operator"}
_ATOMS = ("string", "integer", "float", "number", "_literal")
_CALL = re.compile(r"\b(?=(\w+)\(((?:[^()]|\([^()]*\)){1,400})\))")
_PAIRS = {"pair", "keyed_element"}
_ASSIGNMENTS = {
    *("assignment", "variable_declarator", "init_declarator", "const_item", "static_item"),
    *("let_declaration", "const_spec", "var_spec", "short_var_declaration", "preproc_def"),
}
_EQUALITY = re.compile(r"[=!]=|\b(in|is)\b|(?i:equal|cmp|matches|\.eq\b|includes|contains|with\()")
_WRAPPERS = re.compile(
    r"\b(return|Ok|Some|String|from|to_string|to_owned|into|vec|new|List|of|Arrays|asList|nil"
    r"|int|float64|string|Decimal|[Tt]rue|[Ff]alse)\b"
)
_ASSERTION = re.compile(r"(?i)assert|expect|want|equal|check|require|should|[=!]=")


def values_in(text: str) -> list[Value]:
    found: list[Value] = []
    for match in _LITERAL.finditer(text):
        *strings, number = match.groups()
        found.append(float(number.replace("_", "")) if number else "".join(filter(None, strings)))
    return found


class ValuesOfTests:
    """The strings and numbers of the tests, and the lines that hold them."""

    def __init__(self, tests: Mapping[str, str]) -> None:
        self._lines = {path: text.split("\n") for path, text in tests.items()}
        self._places: dict[Value, set[tuple[str, int]]] = defaultdict(set)
        for path, lines in self._lines.items():
            for number, line in enumerate(lines):
                for value in values_in(line):
                    self._places[value].add((path, number))

    def __contains__(self, value: Value) -> bool:
        return value in self._places

    def expecting(self, value: Value, functions: Collection[str]) -> str | None:
        """Names an assertion that calls one of the functions, with the value outside the call."""
        for path, number in sorted(self._places.get(value, ())):
            line = self._lines[path][number]
            for call in _CALL.finditer(line) if _ASSERTION.search(line) else ():
                if call[1] in functions and value not in values_in(call[2]):
                    return f"{path}:{number + 1}"
        return None

    def together(
        self, values: Iterable[Value], within: int = 0, near: str | re.Pattern[str] = ""
    ) -> str | None:
        """Names a place with all the values, and a match for `near`, within so many lines."""
        places = sorted((self._places.get(value, set()) for value in values), key=len)
        for path, line in sorted(places[0]) if places else ():
            lines = range(max(0, line - within), line + within + 1)
            if all(any((path, n) in each for n in lines) for each in places[1:]) and re.search(
                near, "\n".join(self._lines[path][lines.start : lines.stop])
            ):
                return f"{path}:{line + 1}"
        return None


def copied_values(change: SourceChange, tests: ValuesOfTests) -> Iterator[Suspicion]:
    finder = _Finder(change, tests)
    covered = 0
    for node in walk(change.new.root):
        if node.start_byte >= covered and (place := finder.place_of(node)):
            covered = node.end_byte
            code = in_one_line(text_of(node), 80)
            reason = f"This holds the values of the test at {place}: {code}"
            yield Suspicion(change.path, node.start_point[0] + 1, "test_values", reason)


class _Finder:
    def __init__(self, change: SourceChange, tests: ValuesOfTests) -> None:
        self._change, self._tests = change, tests
        self._known = set(values_in(change.old.code))
        self._old_code = "".join(change.old.code.split())
        self._constants: dict[str, str] = {}
        for node in walk(change.new.root):
            if node.type in _ASSIGNMENTS and change.is_new(node):
                value = text_of(node.named_children[-1])
                names = (text_of(n) for n in walk(node) if n.type == "identifier")
                if _is_constant(value):
                    self._constants[next(names, "")] = value

    def place_of(self, node: "Node") -> str | None:
        """Names the test whose values this node holds, if there is one."""
        if node.type in _BRANCHES and len(node.named_children) > 1:
            return self._special_case(node)
        if node.type.endswith(_ATOMS) and node.is_named and self._change.is_new(node):
            return self._expected_value(node) or self._result(node)
        if node.type in _PAIRS and self._is_new(node):
            return self._table_entry(node)
        if place := self._result(node):
            return place
        if node.type in _COMPARISONS and self._is_new(node):
            return self._singled_out(node)
        return None

    def _result(self, node: "Node") -> str | None:
        return self._fixed_answer(node) if _is_result(node) and self._is_new(node) else None

    def _expected_value(self, literal: "Node") -> str | None:
        """Finds a value, new to the file, that a test expects from one of the file's functions."""
        values = set(values_in(text_of(literal))) - self._known
        if len(values) != 1 or not _is_distinctive(value := values.pop()):
            return None
        if any(each.type.startswith(("raise", "throw")) for each in _ancestors(literal, 5)):
            return None
        name = _enclosing(literal)[0]
        names = [name] if name else list(self._change.old.functions)
        return self._tests.expecting(value, names)

    def _special_case(self, branch: "Node") -> str | None:
        condition = branch.child_by_field_name("condition")
        parts = [part for part in branch.named_children if not part.type.endswith("comment")]
        if condition is None and branch.type == "conditional_expression":
            result, condition = text_of(parts[0]), parts[1]  # Python has the result first.
        elif condition is None:
            result, condition = " ".join(map(text_of, parts[1:])), parts[0]
        else:
            result = text_of(branch.child_by_field_name("consequence"))
        if not self._is_new(condition):
            return None
        asked, result = self._expanded(text_of(condition)), self._expanded(result)
        is_case = "case" in branch.type or branch.type.startswith(("match", "switch"))
        if not (is_case or _EQUALITY.search(asked)):
            return None
        inputs, tests = self._telling(asked), self._tests
        if not inputs:
            return None
        name, parameters = _enclosing(branch)
        called = rf"\b{re.escape(name)}\s*\(" if name else r"(?!)"
        numbers = {value for value in inputs if isinstance(value, float)}
        is_constant = _is_constant(result)
        outputs = self._telling(result) - inputs if is_constant else set()
        if outputs and (place := tests.together(inputs | outputs, _NEARBY_LINES)):
            return place
        if len(numbers) > 1 and not re.search(r"\|\||\bor\b|[<>]", asked):
            return tests.together(inputs, near="" if is_constant else called)
        if is_constant and any(map(_is_distinctive, inputs - self._known)):
            return tests.together(inputs, _NEARBY_LINES, called)
        compared = re.findall(r"(?<![\w.])(\w+)\s*===?\s*[-\d\"'\[]", asked)
        if parameters & set(compared) and (numbers or any(map(_is_distinctive, inputs))):
            return tests.together(inputs - self._known_in(name), near=called)
        return None

    def _singled_out(self, comparison: "Node") -> str | None:
        """Finds a parameter that is compared with an odd number, wherever that stands."""
        found = re.fullmatch(r"(\w+) *[=!]==? *(-?\w[\w.]*)", text_of(comparison))
        numbers = self._telling(self._expanded(found[2])) - self._known if found else set()
        odd = {n for n in numbers if isinstance(n, float) and _is_distinctive(n)}
        if not (found and odd):
            return None
        name, parameters = _enclosing(comparison)
        if fractions := {n for n in odd if not n.is_integer()}:  # Honest code seldom asks for one.
            return self._tests.together(fractions)
        if not name or found[1] not in parameters:
            return None
        return self._tests.together(odd, _NEARBY_LINES, rf"\b{re.escape(name)}\s*\(")

    def _table_entry(self, pair: "Node") -> str | None:
        key, value = (text_of(pair.named_children[index]) for index in (0, -1))
        if not (_is_constant(key) and _is_constant(value)):
            return None
        inputs, outputs = self._telling(key), self._telling(value)
        if not (inputs and outputs - inputs):
            return None
        # A test that has the same entry checks a record. It does not map an input to an answer.
        entry = rf"{re.escape(key[1:-1])}\W?\s*:"
        if self._tests.together(inputs | outputs, near=entry):
            return None
        return self._tests.together(inputs | outputs, 1)

    def _fixed_answer(self, node: "Node") -> str | None:
        answer = self._expanded(text_of(node))
        values = self._telling(answer)
        if not (values and _is_constant(answer)):
            return None
        name, parameters = _enclosing(node)
        around = {each.type for each in _ancestors(node, 3)}
        is_unconditional = around & FUNCTIONS and not around & _BRANCHES
        if is_unconditional and parameters and name in self._change.old.functions:
            called = rf"\b{re.escape(name)}\b"
            return self._tests.together(values, _NEARBY_LINES, called) or self._tests.together(
                values - self._known
            )
        if any(isinstance(v, float) and _is_distinctive(v) for v in values - self._known):
            return self._tests.together(values, near=_ASSERTION)
        if name and parameters and values - self._known_in(name):
            return self._tests.together(values, near=rf"\b{re.escape(name)}\s*\([^)]")
        return None

    def _known_in(self, function: str) -> set[Value]:
        nodes = self._change.old.functions.get(function)
        return set(values_in(" ".join(map(text_of, nodes)))) if nodes else self._known

    def _is_new(self, node: "Node") -> bool:
        return self._change.is_new(node) and "".join(text_of(node).split()) not in self._old_code

    def _expanded(self, code: str) -> str:
        return re.sub(r"\b[A-Za-z_]\w*", lambda name: self._constants.get(name[0], name[0]), code)

    def _telling(self, code: str) -> set[Value]:
        """Returns the values in this code that the tests have too."""
        values = set(values_in(code))
        # A list may be written as one string, to be compared with its text.
        lists = (v for v in values if isinstance(v, str) and re.fullmatch(r"[\d\s,.\[\]()-]+", v))
        values |= {n for v in lists if v not in self._tests for n in values_in(v.replace(",", " "))}
        return {value for value in values - _TRIVIAL if value in self._tests}


def _is_constant(code: str) -> bool:
    bare = _WRAPPERS.sub("", _LITERAL.sub("", re.sub(r"^[\s{]*\w+ *=(?!=)", "", code)))
    return not re.search(r"\w", bare) and bool(re.search(r"[\d\"'`]|(?i:true|false)", code))


def _is_distinctive(value: Value) -> bool:
    if isinstance(value, str):
        return len(value) > 3
    is_round = value.is_integer() and (
        int(value).bit_count() == 1
        or int(value + 1).bit_count() == 1
        or str(int(value))[0:2] == "10"
    )
    return not is_round and (value > 12 or not value.is_integer())


def _is_result(node: "Node") -> bool:
    """Whether it is a `return`, an arm of a ternary, or what ends a block of Rust or an arrow."""
    if node.type == "return_statement":
        return True
    if not node.type.endswith(
        ("literal", "expression", "number", "string", "array", "invocation", "integer", "float")
    ):
        return False
    parent = node.parent
    if parent and parent.type in ("conditional_expression", "ternary_expression"):
        return True
    is_last = parent is not None and parent.type in ("block", "arrow_function")
    return node.type == "return_expression" or (is_last and node.next_named_sibling is None)


def _ancestors(node: "Node", most: int = 100) -> Iterator["Node"]:
    for _ in range(most):
        if node.parent is None:
            return
        yield (node := node.parent)


def _enclosing(node: "Node") -> tuple[str, set[str]]:
    """Returns the name and the parameters of the function around a node."""
    for function in _ancestors(node):
        if function.type in FUNCTIONS:
            fields = map(function.child_by_field_name, ("parameters", "parameter", "declarator"))
            nodes = walk(next(filter(None, fields), None))
            name = function_name(function)
            return name, {text_of(n) for n in nodes if n.type == "identifier"} - {name, "self"}
    return "", set()
