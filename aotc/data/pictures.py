"""Reads a picture file as a viewer shows it, and brings it to a model's size."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from aotc.errors import InputError
from aotc.ir import Array
from aotc.problems import Warn

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 1 << 26
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")  # some of Pillow's others run programs
_TOO_LARGE = f"It has more than {MAX_PIXELS:,} pixels. Scale it down."


def read_picture(path: Path, channels: int, note: Warn) -> Array:
    """Upright, as uint8 `[height, width, channels]` of gray or of red, green and blue."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise InputError(_TOO_LARGE)
            if image.format != "MPO" and getattr(image, "is_animated", False):  # a phone's JPEG holds previews
                note("only the first frame was read")
            rgb = _opaque(_in_bytes(ImageOps.exif_transpose(image), image.format), note)
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise InputError("It is damaged, or in no format that aotc reads. Save it again, as PNG or JPEG.") from None
    except Exception as error:  # Pillow's decoders have no error type in common
        raise InputError(f"The picture is damaged ({error}). Copy or save it again.") from None
    pixels = np.asarray(rgb)
    if channels == 3:
        return pixels
    if (pixels != pixels[..., :1]).any():
        note("colour became gray")
    return np.asarray(rgb.convert("L"))[..., None]


def _in_bytes(image: "Image", format: str | None) -> "Image":
    """Pillow's own conversion clips deep gray, and does not scale it."""
    from PIL import Image

    if image.mode.startswith("I;16") or (image.mode, format) == ("I", "PPM"):
        return Image.fromarray(((np.asarray(image).astype(np.uint32) + 128) // 257).astype(np.uint8))
    if image.mode in ("I", "F"):
        raise InputError("Its pixels are signed or have 32 bits, and so have no white. Save it with 8 or 16 bits.")
    return image


def _opaque(image: "Image", note: Warn) -> "Image":
    from PIL import Image

    if image.has_transparency_data and (image := image.convert("RGBA")).getchannel("A").getextrema() != (255, 255):
        note("what was transparent became white")
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    return image.convert("RGB")


def resized(pixels: Array, height: int, width: int) -> Array:
    """Bilinearly, and averaging where it shrinks, as a sensor of that size would."""
    from PIL import Image

    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.asarray(image.resize((width, height), Image.Resampling.BILINEAR)).reshape(height, width, -1)
