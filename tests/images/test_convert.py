import hashlib
import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps

from etl.base.errors import EtlError, UsageError
from etl.images.convert import convert
from etl.images.options import Conversion
from etl.images.reasons import RowError
from tests.images.site import scene


def picture(width=96, height=64):
    """Smooth, and different under every turn and flip."""
    across, down = np.meshgrid(np.linspace(0, 255, width), np.linspace(0, 255, height))
    return Image.fromarray(np.dstack([across, down, 255 - across / 2]).astype(np.uint8))


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def stored(data, **options):
    jpeg = convert(data, Conversion(**options))
    image = Image.open(io.BytesIO(jpeg.data))
    assert (image.format, image.size) == ("JPEG", (jpeg.width, jpeg.height))
    assert image.mode in ("RGB", "L")
    assert jpeg.sha256 == hashlib.sha256(jpeg.data).hexdigest()
    return image


def distance(first, second):
    assert first.size == second.size
    return np.abs(np.asarray(first.convert("RGB"), int) - np.asarray(second.convert("RGB"), int)).mean()


def rejection(data, **options):
    with pytest.raises(RowError) as caught:
        convert(data, Conversion(**options))
    return caught.value.rejection


@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("resize", [None, 64, 256])
def test_a_sound_jpeg_passes_through(mode, progressive, resize):
    data = saved(picture().convert(mode), "JPEG", progressive=progressive)
    assert convert(data, Conversion(resize=resize)).data == data


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *[(format, "RGB") for format in ("PNG", "WEBP", "AVIF", "BMP", "TIFF", "PPM", "JPEG2000")],
        *[("PNG", mode) for mode in ("P", "L", "LA", "RGBA")],
        ("GIF", "P"),
        ("JPEG", "CMYK"),
        ("TIFF", "CMYK"),
    ],
)
def test_other_formats_look_the_same(format, mode):
    original = picture().quantize() if mode == "P" else picture().convert(mode)
    assert distance(stored(saved(original, format)), original) < 3
    assert distance(stored(saved(original, format), resize=32), original.convert("RGB").resize((48, 32))) < 4


@pytest.mark.parametrize("format", ["GIF", "WEBP", "PNG", "TIFF", "MPO"])
def test_an_animation_gives_its_first_frame(format):
    first, second = (Image.new("RGB", (32, 32), colour) for colour in ("red", "blue"))
    assert distance(stored(saved(first, format, save_all=True, append_images=[second])), first) < 3


@pytest.mark.parametrize(
    ("image", "options", "grey"),
    [
        (Image.new("RGBA", (8, 8), (0, 0, 0, 0)), {}, 255),
        (Image.new("RGBA", (8, 8), (0, 0, 0, 128)), {}, 127),
        (Image.new("LA", (8, 8), (0, 64)), {}, 191),
        (Image.new("P", (8, 8), (9, 9, 9)), {"transparency": 0}, 255),
        (Image.new("L", (8, 8), 9), {"transparency": 9}, 255),
        (Image.new("RGB", (8, 8), (1, 2, 3)), {"transparency": (1, 2, 3)}, 255),
        (Image.new("I;16", (8, 8), 900), {"transparency": 900}, 255),
    ],
)
def test_transparency_is_composited_on_white(image, options, grey):
    assert distance(stored(saved(image, "PNG", **options)), Image.new("L", (8, 8), grey)) <= 1


@pytest.mark.parametrize("format", ["PNG", "TIFF", "PPM"])
@pytest.mark.parametrize("grey", [0, 3, 128, 255])
def test_sixteen_bit_grey_is_divided_by_257(format, grey):
    assert stored(saved(Image.new("I;16", (8, 8), grey * 257), format)).getextrema() == (grey, grey)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_pixels_are_stored_upright(format, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = saved(picture(), format, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    assert upright.size == ((64, 96) if orientation > 4 else (96, 64))
    assert distance(stored(data), upright) < 3
    assert stored(data).getexif().get(0x0112, 1) == 1
    assert distance(stored(data, resize=32), upright.reduce(2)) < 4


def test_a_colour_profile_is_applied_when_encoding():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "sBGR".encode("utf-16-be"))
    red, blue = (Image.new("RGB", (16, 16), colour) for colour in ("red", "blue"))
    assert distance(stored(saved(red, "PNG", icc_profile=swapped)), blue) < 3
    assert distance(stored(saved(red, "JPEG", icc_profile=swapped), resize=8), blue.reduce(2)) < 3
    assert distance(stored(saved(red, "PNG", icc_profile=b"damaged")), red) < 3


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ((900, 600), {"resize": 100}, (150, 100)),
        ((301, 907), {"resize": 100}, (100, 301)),
        ((90, 600), {"resize": 100}, (90, 600)),
        ((900, 600), {"resize": 100, "crop": True}, (100, 100)),
        ((60, 90), {"resize": 100, "crop": True}, (60, 60)),
        ((90, 60), {"crop": True}, (60, 60)),
    ],
)
def test_resizing_shrinks_the_shorter_side_and_never_enlarges(format, size, options, expected):
    assert distance(stored(saved(picture(*size), format), **options), ImageOps.fit(picture(*size), expected)) < 3


def psnr(first, second):
    return 10 * np.log10(255**2 / np.mean((np.asarray(first, float) - np.asarray(second)) ** 2))


@pytest.mark.parametrize("crop", [False, True])
@pytest.mark.parametrize("size", [(150, 100), (257, 193), (385, 513), (1025, 777)])
def test_a_resized_jpeg_is_close_to_a_full_decode_and_pillows_lanczos_filter(size, crop):
    """The odd sizes do not divide by the factor of a reduced decode, which must not shift the picture."""
    data = saved(scene(0, size).convert("L"), "JPEG", quality=95)
    ours = stored(data, resize=96, crop=crop)
    left, top = ((side - min(size)) // 2 for side in size)
    box = (left, top, left + min(size), top + min(size)) if crop else None
    assert psnr(ours, Image.open(io.BytesIO(data)).resize(ours.size, Image.Resampling.LANCZOS, box)) > 48


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_tiny_jpegs_shrink_to_every_size(mode):
    for side in range(2, 20):
        data = saved(Image.new(mode, (side + 3, side), "teal"), "JPEG")
        for resize in range(1, side):
            assert min(stored(data, resize=resize, crop=side % 2 == 0).size) == resize


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"subsampling": 0}, {"comment": "a cat"}])
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_harmless_metadata_changes_no_byte_of_a_resized_jpeg(mode, options):
    exif = Image.Exif()
    exif[0x0112] = 1
    bare, other = (saved(scene(0).convert(mode), "JPEG", **options, **more) for more in ({}, {"exif": exif}))
    assert convert(bare, Conversion(resize=50)) == convert(other, Conversion(resize=50))


def test_an_orientation_in_xmp_turns_a_resized_jpeg():
    data = saved(picture(), "JPEG", xmp=b'<rdf:Description tiff:Orientation="6"/>')
    assert stored(data, resize=32).size == (32, 48)


@pytest.mark.parametrize("resize", [None, 50])
def test_a_png_gives_the_bytes_that_pillows_decoder_would(resize):
    options = Conversion(resize=resize)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (70, 90, 3), np.uint8))
    assert convert(saved(noise, "PNG"), options) == convert(saved(noise, "BMP"), options)


def test_an_interlaced_png_gives_the_same_bytes():
    pixels = np.asarray(scene(0, (37, 21)))
    passes = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    lines = [b"\0" + row.tobytes() for top, down, left, across in passes for row in pixels[top::down, left::across]]
    header = struct.pack(">II5B", 37, 21, 8, 2, 0, 0, 1)
    data = b"\x89PNG\r\n\x1a\n"
    for chunk in (b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(lines)), b"IEND"):
        data += struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    assert convert(data, Conversion()) == convert(saved(Image.fromarray(pixels), "PNG"), Conversion())


def test_quality_decides_the_size():
    data = saved(picture(), "PNG")
    assert len(convert(data, Conversion(quality=30)).data) < len(convert(data, Conversion()).data)


@pytest.mark.parametrize("resize", [None, 32])
@pytest.mark.parametrize("mode", ["RGB", "L", "CMYK"])
@pytest.mark.parametrize("ending", [b"", b"\xff\xd9"])
def test_a_jpeg_cut_short_is_rejected_even_with_an_end_marker(resize, mode, ending):
    data = saved(picture(400, 300).convert(mode), "JPEG", quality=95)
    assert rejection(data[: len(data) * 3 // 4] + ending, resize=resize).reason == "undecodable"


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_other_formats_cut_short_are_rejected(format, share):
    data = saved(Image.effect_noise((200, 200), 50).convert("RGB"), format)
    assert rejection(data[: int(len(data) * share)]).reason == "undecodable"


def test_a_jpeg_with_harmless_stray_bytes_is_mended():
    data = saved(picture(), "JPEG").replace(b"\xff\xda", b"\0\0\xff\xda", 1)
    assert distance(stored(data), picture()) < 3


@pytest.mark.parametrize(
    ("data", "reason", "detail"),
    [
        (b"<!DOCTYPE html><html><svg></svg></html>", "undecodable", "HTML"),
        (b"", "undecodable", "empty"),
        (b"<?xml version='1.0'?><svg/>", "unsupported_format", "SVG"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(64), "unsupported_format", "HEIF"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "undecodable", "no readable image header"),
    ],
)
def test_what_is_not_a_picture_is_named(data, reason, detail):
    assert rejection(data).reason == reason
    assert detail in rejection(data).detail


@pytest.mark.parametrize("side", [8000, 60_000])
def test_a_huge_header_is_rejected_before_decoding(side):
    data = saved(picture(), "JPEG")
    at = data.index(b"\xff\xc0") + 5
    assert rejection(data[:at] + struct.pack(">HH", side, side) + data[at + 4 :]).reason == "too_many_pixels"


def test_filters_judge_the_original():
    data = saved(picture(96, 64), "JPEG")
    assert rejection(data, min_size=65).reason == "too_small"
    assert rejection(data, max_aspect=1.4, crop=True).reason == "aspect_ratio"
    assert stored(data, min_size=64, max_aspect=1.5, resize=16).size == (24, 16)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("format", ["JPEG", "PNG", "GIF", "WEBP", "BMP", "AVIF"])
@pytest.mark.parametrize("resize", [None, 20])
def test_damage_anywhere_gives_a_readable_jpeg_or_a_reject(format, resize):
    rng, data, rejected = random.Random(0), saved(picture(), format), 0
    for _ in range(60):
        at = rng.randrange(len(data))
        damaged = data[:at] + rng.randbytes(4) + rng.choice([b"", data[at + 4 :]])
        try:
            stored(damaged, max_pixels=10**6, resize=resize).load()
        except RowError:
            rejected += 1
    assert rejected > 15


@pytest.mark.parametrize("options", [{"quality": 0}, {"resize": 0}, {"max_aspect": 0.5}, {"max_pixels": 10**9}])
def test_impossible_options_are_refused(options):
    with pytest.raises(UsageError, match=next(iter(options)).replace("_", "-")):
        Conversion(**options)


@pytest.mark.parametrize(
    ("format", "target", "raised"),
    [
        ("JPEG", "simplejpeg.encode_jpeg", OSError),
        ("JPEG", "etl.images.convert.resized", OSError),
        ("JPEG", "simplejpeg.decode_jpeg", EtlError),
        ("GIF", "PIL.ImageFile.ImageFile.load", EtlError),
    ],
)
def test_a_broken_library_is_not_blamed_on_the_image(monkeypatch, format, target, raised):
    def broken(*_, **__):
        raise OSError("the library is broken")

    data = saved(picture(), format)
    monkeypatch.setattr(target, broken)
    with pytest.raises(raised, match="the library is broken"):
        convert(data, Conversion(resize=20))


def test_a_codec_that_pillow_was_built_without_is_not_blamed_on_the_image(monkeypatch):
    data = saved(picture(), "AVIF")
    monkeypatch.setattr("PIL.AvifImagePlugin.SUPPORTED", False)
    with pytest.raises(EtlError, match="AVIF decoder"), pytest.warns(UserWarning, match="not installed"):
        convert(data, Conversion())


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("resize", [None, 200])
def test_a_thumbnail_shows_the_stored_picture_and_changes_no_byte(format, resize):
    data, options = saved(picture(900, 600), format), Conversion(resize=resize)
    jpeg = convert(data, options, with_thumbnail=True)
    assert jpeg.data == convert(data, options).data
    assert distance(Image.fromarray(jpeg.thumbnail), picture().resize((32, 32))) < 3
