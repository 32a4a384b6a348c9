import subprocess
import sys

import pytest

from agent.text.decoding import decode

CODE = "def area(width, height):\n    return width * height\n" * 200


@pytest.mark.parametrize("around", ["", CODE], ids=["alone", "in a long file"])
@pytest.mark.parametrize(
    ("line", "encoding"),
    [
        ("Größe ändern", "cp1252"),
        ("20 °C ± 1", "cp1252"),
        ("“déjà vu” – 5 €", "cp1252"),
        ("£5 in 10 µs", "cp1252"),
        ("合計を計算する（ソート済みの表）", "cp932"),
        ("합계를 계산한다", "cp949"),
        ("計算總和，成功時傳回結果", "cp950"),
        ("Вычисляет сумму", "cp1251"),
        ("à faire", "cp1252"),
        ('"äöüß"', "cp1252"),
        ("테스트", "cp949"),
        ("温度", "gbk"),
        ("计算矩形的面积，单位是平方米。", "gbk"),
        ("café", "utf-16-le"),
        ("café", "utf-16-be"),
        ("café \udce9", "utf-8"),
        ("购物车 \udcff", "utf-8"),
        ("déjà été \udce4\udcb8", "utf-8"),
        ("no encoding has \udce9 and \udc81 and \udc98", "utf-8"),
    ],
)
def test_a_file_is_read_as_it_was_saved(line, encoding, around):
    text = f"{around}# {line}\n{around}"
    data = text.encode(encoding, "surrogateescape")
    decoded = decode(data)
    assert (decoded.text, decoded.encoding) == (text, encoding)
    assert decoded.encode(text) == data


def test_a_guess_that_fails_beyond_the_sample_leaves_stray_bytes():
    data = b"caf\xe9\n" * 2000 + b"\x81"
    decoded = decode(data)
    assert (decoded.encoding, decoded.encode(decoded.text)) == ("utf-8", data)


@pytest.mark.parametrize("data", [b"\0\1\2\3", b"abc\0def\n", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"])
def test_short_binary_data_is_not_text(data):
    assert decode(data) is None


def test_utf_8_does_not_load_the_guesser():
    code = (
        "import sys; from agent.text.decoding import decode; decode('café'.encode());"
        "print('charset_normalizer' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code]) == b"False\n"
