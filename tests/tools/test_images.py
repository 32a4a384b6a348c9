import base64
import io
import subprocess
import sys

import pytest
from PIL import Image

from agent.tools.base import ToolError
from agent.tools.images import prepare_image

SIX_AT_ONCE = """
import sys
from concurrent.futures import ThreadPoolExecutor
from agent.tools.images import prepare_image
data = sys.stdin.buffer.read()
shown = ThreadPoolExecutor(6).map(lambda name: prepare_image(name, data, "PNG"), "abcdef")
print(*(output.text for output in shown))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def saved(image, kind, **options):
    image.save(buffer := io.BytesIO(), kind, **options)
    return buffer.getvalue()


def shown(data, kind):
    (url,) = prepare_image("a", data, kind).images
    return Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the peak from /proc.")
@pytest.mark.extended
def test_six_large_images_at_once_take_less_memory_than_two():
    data = saved(Image.new("RGBA", (6000, 6000), "red"), "PNG", compress_level=1)
    command = [sys.executable, "-c", SIX_AT_ONCE]
    said, peak = subprocess.check_output(command, input=data).splitlines()
    assert said.count(b"shown at 2000 x 2000") == 6 and int(peak) * 1024 < 2 * 6000 * 6000 * 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "WEBP"])
def test_a_large_photo_is_shown_whole_and_upright(kind):
    photo, exif = Image.new("RGB", (4801, 1201), "red"), Image.Exif()
    photo.paste("blue", (2400, 0, 4801, 1201))
    exif[0x0112] = 6
    image = shown(saved(photo, kind, exif=exif), kind).convert("RGB")
    assert image.height == 2000 and 499 <= image.width <= 501
    assert image.getpixel((0, 0))[0] > 200 and image.getpixel((498, 1999))[2] > 200


def test_a_palettes_transparency_is_kept():
    data = saved(Image.new("P", (4100, 600)), "PNG", transparency=0)
    assert shown(data, "PNG").getpixel((5, 5))[3] == 0


@pytest.mark.parametrize("size", [(10_001, 10_000), (1, 100_001)])
def test_too_many_pixels_are_refused_with_the_limit(size):
    with pytest.raises(ToolError, match=r"the limit is 100,000,000.*smaller"):
        prepare_image("a", saved(Image.new("1", size), "PNG"), "PNG")
