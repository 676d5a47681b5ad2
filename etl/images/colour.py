"""Any Pillow image as the 8-bit grey or sRGB pixels that a viewer would show on a white page."""

from __future__ import annotations

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_TIFF_BITS_PER_SAMPLE = 258


def flatten(image: Image.Image) -> Image.Image:
    """Return `image` in mode L or RGB, with its transparency composited on white."""
    if image.mode.startswith(("I", "F")):
        return _from_deep_grey(image)
    if image.mode == "CMYK":
        return to_srgb(image, image.info.get("icc_profile"))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if not image.has_transparency_data:
        return image if image.mode == mode else image.convert(mode)
    layer = image.convert(mode + "A")
    page = Image.new(mode, image.size, "white")
    page.paste(layer, mask=layer)
    return page


def to_srgb(image: Image.Image, profile: object) -> Image.Image:
    """Apply an embedded colour profile, since training loaders ignore one. Grey stays grey."""
    mode = "L" if image.mode == "L" else "RGB"
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    return image if image.mode == mode else image.convert(mode)


def changes_colours(profile: object, mode: str) -> bool:
    """Whether `to_srgb` has anything to do for pixels of this mode."""
    return isinstance(profile, bytes) and _transform(profile, mode) is not None


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "RGB" and (source.profile.profile_description or "").startswith("sRGB"):
            return None
        # Without its one-pixel cache a transform can be shared between threads.
        return ImageCms.buildTransform(
            source, ImageCms.createProfile("sRGB"), mode, "RGB", flags=ImageCms.Flags.NOCACHE
        )
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None  # Viewers, too, ignore a profile that is damaged or is for another kind of pixel.


def _from_deep_grey(image: Image.Image) -> Image.Image:
    """Scale by the range of the type, never by the picture's own, so that a dark picture stays dark."""
    values = np.asarray(image)
    if image.mode == "F":
        values = np.nan_to_num(values)
        white = 1 if values.max() <= 1 else 255
    elif getattr(image, "tag_v2", {}).get(_TIFF_BITS_PER_SAMPLE) == (12,):
        white = 2**12 - 1
    else:
        white = 2**16 - 1 if values.max() < 2**16 else 2**31 - 1  # Pillow holds 16-bit PGM in 32 bits.
    scaled = np.multiply(values, 255 / white, dtype=np.float32)
    grey = np.rint(scaled.clip(0, 255, out=scaled), out=scaled).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)
