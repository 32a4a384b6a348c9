import pytest

from tests.harness import write_files

TEXT = b"a = 1\r\nb = 2\r\nb = 2\r\nc = 3\r\n"


def test_edits_are_made_in_order(tools, workspace):
    write_files(workspace, {"m.py": TEXT})
    edits = [
        {"old": "a = 1", "new": "a = 10"},
        {"old": "b = 2\n", "new": "", "all": True},
        {"old": "10\nc", "new": "11\nd"},
    ]
    output = tools("edit", path="m.py", edits=edits)
    assert output.text == "Edited m.py at line 1; lines 2, 3; line 1."
    assert (workspace / "m.py").read_bytes() == b"a = 11\r\nd = 3\r\n"
    assert "-c = 3" in output.display.diff


def test_syntax_is_judged_after_the_last(host_tools, workspace):
    write_files(workspace, {"m.py": "x = 1\n"})
    edits = [{"old": "1", "new": "[1"}, {"old": "[1", "new": "[1]"}]
    assert host_tools("edit", path="m.py", edits=edits).text == "Edited m.py at line 1; line 1."


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"edits": [{"old": "a", "new": "A"}, {"old": "b", "new": "B"}]}, "Edit 2 of 2 failed"),
        ({"edits": [{"old": "a", "new": "A"}, {"old": "c"}]}, "missing required field `new`"),
        ({"edits": [{"old": "a", "new": "A"}], "old": "c", "new": "C"}, "or else only `edits`"),
        ({"old": "a"}, "give both `old` and `new`"),
        ({"old": "a", "new": None}, "give both `old` and `new`"),
        ({"edits": []}, "give both `old` and `new`"),
    ],
)
def test_none_is_made_if_one_is_wrong(host_tools, workspace, arguments, said):
    write_files(workspace, {"m.py": TEXT})
    output = host_tools("edit", path="m.py", **arguments)
    assert output.is_error and said in output.text
    assert (workspace / "m.py").read_bytes() == TEXT


@pytest.mark.parametrize(
    ("comment", "word", "encoding"),
    [
        ("合計を計算する", "平均", "shift_jis"),
        ("합계를 계산한다", "평균", "euc_kr"),
        ("計算總和並傳回結果", "平均數", "big5"),
        ("Вычисляет сумму", "среднее", "cp1251"),
    ],
)
def test_source_is_read_and_edited_in_its_own_encoding(
    host_tools, workspace, comment, word, encoding
):
    write_files(workspace, {"m.c": f"// {comment}\nint total;\n".encode(encoding)})
    assert host_tools("read", path="m.c").text.startswith(f"1\t// {comment}\n")
    assert not host_tools("edit", path="m.c", old=comment, new=f"{comment} {word}").is_error
    assert (workspace / "m.c").read_bytes() == f"// {comment} {word}\nint total;\n".encode(encoding)


def test_a_tilde_is_the_home_folder(tools, workspace):
    output = tools("write", path="~/notes/todo.txt", content="x")
    assert output.is_error and "todo.txt is outside the workspace" in output.text
    assert not tools("write", path="~draft", content="x").is_error
    assert [path.name for path in workspace.iterdir()] == ["~draft"]


def test_a_tilde_may_lead_into_the_workspace(open_tools, workspace, monkeypatch):
    monkeypatch.setenv("HOME", str(workspace.parent))
    assert not open_tools("none")("write", path=f"~/{workspace.name}/a", content="x").is_error
    assert (workspace / "a").read_text() == "x"


def test_no_text_is_added_in_a_doubtful_encoding(host_tools, workspace):
    write_files(workspace, {"m.c": "// 測試\nint a;\n".encode("big5")})
    assert "too little text" in host_tools("edit", path="m.c", old="a;", new='a = "中文";').text
    host_tools("edit", path="m.c", old="a;", new="b;")
    assert (workspace / "m.c").read_bytes() == "// 測試\nint b;\n".encode("big5")
