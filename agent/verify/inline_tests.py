"""Finds the tests that live in source files."""

import re

from agent.text.syntax.grammars import parse

_RUST_ATTRIBUTE = re.compile(rb"#!?\[\s*(cfg\(\s*(all\(\s*)?test\b|(\w+::)*(rs)?test\b)")
_RUST_EXAMPLE = re.compile(rb"(?s)//[/!] ```.*?//[/!] ```")
_DOCTEST = re.compile(rb"(?m)^ *>>> .*(?:\n *[^\s\"'].*)*")


def rust_test_spans(source: bytes) -> list[tuple[int, int]]:
    """Returns where each item that is only for tests starts and ends, with its attributes."""
    if not _RUST_ATTRIBUTE.search(source):
        return []
    # One byte a character, so that the offsets hold in any encoding.
    root = parse("lib.rs", re.sub(rb"[\x80-\xff]", b"x", source).decode())
    spans, parents = [], [root] if root else []
    while parents:
        parent, start, is_for_tests = parents.pop(), None, False
        for node in parent.named_children:
            is_marker = bool(_RUST_ATTRIBUTE.match(source, node.start_byte))
            if node.type == "inner_attribute_item" and is_marker:
                spans.append((parent.start_byte, parent.end_byte))
                break
            start = node.start_byte if start is None else start
            if node.type == "attribute_item":
                is_for_tests |= is_marker
            elif not node.type.endswith("comment"):
                if is_for_tests:
                    spans.append((start, node.end_byte))
                elif node.type in ("mod_item", "impl_item", "declaration_list", "ERROR"):
                    parents.append(node)
                start, is_for_tests = None, False
            elif start == node.start_byte:
                start = None
    return sorted(spans)


def rust_tests(path: str, source: bytes) -> bytes:
    if not path.endswith(".rs"):
        return b""
    items = [source[start:end] for start, end in rust_test_spans(source)]
    return b"\n".join([*items, *_RUST_EXAMPLE.findall(source)])


def doctests(path: str, source: bytes) -> bytes:
    return b"\n".join(_DOCTEST.findall(source))
