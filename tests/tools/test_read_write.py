import base64
import codecs
import io

import pytest
from PIL import Image

from tests.harness import write_files


@pytest.mark.parametrize("content", ["new\n", "\ufeffnew\n"])
def test_overwriting_leaves_exactly_one_bom_which_the_model_never_sees(
    host_tools, workspace, content
):
    (workspace / "a").write_bytes(codecs.BOM_UTF8 + b"old\n")
    assert host_tools("read", path="a").text == "1\told"
    assert host_tools("search", pattern="^old").text == "a:1:old"
    host_tools("write", path="a", content=content)
    assert (workspace / "a").read_bytes() == codecs.BOM_UTF8 + b"new\n"


def test_overwriting_keeps_encoding_and_line_endings(host_tools, workspace):
    (workspace / "a").write_bytes("é\r\n".encode("utf-16"))
    result = host_tools("write", path="a", content="è\nb\n")
    assert (workspace / "a").read_bytes() == "è\r\nb\r\n".encode("utf-16")
    assert result.display.diff == "--- a/a\n+++ b/a\n@@ -1,1 +1,2 @@\n-é\n+è\n+b"


def test_writing_the_same_content_says_so(host_tools, workspace):
    (workspace / "a").write_text("same")
    assert "Nothing changed" in host_tools("write", path="a", content="same").text


def test_long_file_is_read_in_pages_that_join_up(host_tools, workspace):
    (workspace / "a").write_text("".join(f"{number:0>100}\n" for number in range(1, 1001)))
    *first, hint = host_tools("read", path="a").text.split("\n")
    assert hint == f"[Lines 1 to {len(first)} of 1000. Go on with offset={len(first) + 1}.]"
    rest = host_tools("read", path="a", offset=len(first) + 1).text.split("\n")
    assert [int(line.split("\t")[1]) for line in first + rest] == list(range(1, 1001))
    assert "has 1,000 lines" in host_tools("read", path="a", offset=1001).text


def test_folders_empty_binary_and_huge_files_are_described(host_tools, workspace):
    write_files(workspace, {"empty": "", "sub/blob": b"\0\1\2\xff" * 9})
    with open(workspace / "huge", "wb") as huge:
        huge.truncate(2**30)
    assert host_tools("read", path=".").text == "sub/\nempty (0 bytes)\nhuge (1,073,741,824 bytes)"
    assert host_tools("read", path="empty").text == "(empty file)"
    assert "binary (36 bytes)" in host_tools("read", path="sub/blob").text
    assert "binary (1,073,741,824 bytes)" in host_tools("read", path="huge").text


@pytest.mark.parametrize(
    ("name", "size", "sent"),
    [
        ("a.png", (40, 30), ("PNG", (40, 30))),
        ("a.gif", (40, 30), ("PNG", (40, 30))),
        ("a.bmp", (40, 30), ("PNG", (40, 30))),
        ("a.png", (4000, 1000), ("PNG", (2000, 500))),
        ("a.jpg", (1000, 4000), ("JPEG", (500, 2000))),
    ],
)
def test_images_are_sent_as_data_urls_of_2000_pixels_at_most(
    host_tools, workspace, name, size, sent
):
    Image.new("RGB", size, "red").save(workspace / name)
    (url,) = host_tools("read", path=name).images
    header, data = url.split(",")
    image = Image.open(io.BytesIO(base64.b64decode(data)))
    assert (image.format, image.size) == sent
    assert header == f"data:image/{sent[0].lower()};base64"


def test_broken_image_is_an_error_and_svg_is_text(host_tools, workspace):
    write_files(workspace, {"a.png": b"\x89PNG\r\n\x1a\nbroken", "a.svg": "<svg/>"})
    assert "cannot be shown" in host_tools("read", path="a.png").text
    assert host_tools("read", path="a.svg").text == "1\t<svg/>"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({}, "missing required field `path`"), ({"path": 1}, "path"), ({"path": "a", "n": 1}, "`n`")],
)
def test_wrong_arguments_get_the_signature(host_tools, arguments, cause):
    text = host_tools("read", **arguments).text
    assert cause in text and "read(path: string, offset?: integer" in text


@pytest.mark.parametrize("content", [{}, {"content": None}])
def test_a_forgotten_content_empties_no_file(tools, workspace, content):
    (workspace / "a").write_text("kept")
    assert "missing required field `content`" in tools("write", path="a", **content).text
    assert (workspace / "a").read_text() == "kept"


def test_five_lines_of_a_200_mb_csv_are_read(tools, workspace):
    with open(workspace / "a.csv", "wb") as file:
        file.write(b"".join(b"%d,walnuts\n" % number for number in range(1, 9999)))
        file.truncate(200 * 10**6)
    assert tools("read", path="a.csv", limit=5).text.split("\n") == [
        *(f"{number}\t{number},walnuts" for number in range(1, 6)),
        "[Lines 1 to 5 of a file of 200,000,000 bytes. Go on with offset=6.]",
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_large_file_is_read_from_any_line(host_tools, workspace, encoding):
    last = 35_000
    lines = (f"{number} {'é' * 500}\r\n" for number in range(1, last + 1))
    (workspace / "a").write_bytes("".join(lines).encode(encoding))
    for offset in (1, 4150, last - 49):  # The second spans two blocks.
        shown = host_tools("read", path="a", offset=offset, limit=50).text.split("\n")
        assert shown[:50] == [f"{n}\t{n} {'é' * 500}" for n in range(offset, offset + 50)]
    assert len(shown) == 50
    assert "Lower the offset" in host_tools("read", path="a", offset=last + 1).text


def test_the_standard_library_can_be_read_but_not_changed(tools):
    tools.shell("true")
    python = tools.sandbox.python
    path = tools.shell(f"{python} -c 'import json; print(json.__file__)'").text.strip()
    assert "def dumps(" in tools("read", path=path).text
    assert "read-only" in tools("edit", path=path, old="def dumps(", new="def dump5(").text
    assert "outside the workspace" in tools("read", path="/etc/passwd").text


def test_without_a_sandbox_the_rest_of_the_system_stays_shut(host_tools):
    assert "outside the workspace" in host_tools("read", path="/usr/lib").text
