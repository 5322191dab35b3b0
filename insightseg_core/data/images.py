"""Reading images as a viewer shows them."""

from __future__ import annotations

import hashlib
import io
import logging
import os
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray
from pi_heif import register_heif_opener
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from insightseg_core.data.deep_images import eight_bit, read_tiff
from insightseg_core.data.limits import MAX_IMAGE_BYTES, MAX_PIXELS, check_pixels
from insightseg_core.data.masks import Box, Shape, Window
from insightseg_core.errors import InputError, LimitError

WORKING_SIDE = 1344
"""The longest side that models see. Larger images are reduced or cut into tiles, and masks enlarged at the end."""

DETAIL_SIDE = 3 * WORKING_SIDE
"""The longest side of an image that is to be cut into tiles. The smallest tiles then still fill the models' inputs."""

SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff", ".avif"})
SUFFIXES |= {".heic", ".heif", ".hif"}
_KEPT_IN_DETAIL = 2  # decoded images of up to 49 MB each, so that a run of clicks decodes once
_UNREADABLE = frozenset({".dng", ".cr2", ".cr3", ".nef", ".arw", ".raf", ".jp2", ".jxl"})
_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "AVIF", "HEIF")

register_heif_opener()
for _decoder in ("PIL.TiffImagePlugin", "tifffile"):  # they log faults without the file's name; our errors have it
    logging.getLogger(_decoder).setLevel(logging.CRITICAL)


@dataclass(frozen=True, eq=False)
class Picture:
    name: str
    """The file or task, for messages."""
    digest: str
    """SHA-256 of the file's bytes."""
    shape: Shape
    """The full, upright size. Masks enter and leave the engine at this size."""
    pixels: NDArray[np.uint8]
    """Height x width x RGB, upright, at working resolution."""
    file: bytes = field(default=b"", repr=False)
    """The file's bytes, kept only if they hold more detail than `pixels`."""

    def in_detail(self) -> Picture:
        """The same image with a working resolution of up to `DETAIL_SIDE`. Models see only tiles of that."""
        return Picture(self.name, self.digest, self.shape, _detail(self)) if self.file else self

    @cached_property
    def checksum(self) -> int:
        """Of the pixels. Caches need it beside `digest`, as another version may have decoded the file differently."""
        return zlib.crc32(self.pixels.tobytes())

    @property
    def working_shape(self) -> Shape:
        return self.pixels.shape[0], self.pixels.shape[1]

    def surround(self, xyxy: Box, context: float, least: float = 0) -> Window:
        """A window of `context` times the box's longer side, square as far as the working image allows."""
        side = max((xyxy[2] - xyxy[0]) * context, (xyxy[3] - xyxy[1]) * context, least, 1)
        rows, columns = self.working_shape
        width, height = min(round(side), columns), min(round(side), rows)
        left = min(max(round((xyxy[0] + xyxy[2] - width) / 2), 0), columns - width)
        top = min(max(round((xyxy[1] + xyxy[3] - height) / 2), 0), rows - height)
        return left, top, left + width, top + height

    def crop(self, xyxy: Window) -> NDArray[np.uint8]:
        return self.pixels[xyxy[1] : xyxy[3], xyxy[0] : xyxy[2]]


def find_images(path: Path) -> list[Path]:
    """One file, or the images in a folder and below it, in name order. Hidden files are left out.

    Photos in formats that cannot be read are listed too, so that each gets an error and none is passed over unseen.
    """
    if path.is_file():
        return [path]
    if not path.is_dir():
        raise InputError(f"{path}: no such file or folder")
    found, visited = [], {path.resolve()}
    for parent, folders, names in os.walk(path, followlinks=True):
        targets = {Path(parent, name).resolve(): name for name in sorted(folders) if not name.startswith(".")}
        folders[:] = [name for target, name in targets.items() if target not in visited]
        visited.update(targets)
        files = (Path(parent, name) for name in names if not name.startswith("."))
        found += [file for file in files if file.suffix.lower() in SUFFIXES | _UNREADABLE and not file.is_fifo()]
    if not found:
        raise InputError(f"{path}: no images found (looked for {', '.join(sorted(SUFFIXES))})")
    return sorted(found)


def read_picture(path: Path | str) -> Picture:
    return decode_picture(read_image_bytes(Path(path)), str(path))


def read_image_bytes(path: Path) -> bytes:
    try:
        _check_bytes(path.stat().st_size, str(path))
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error


def decode_picture(data: bytes, name: str, side: int = WORKING_SIDE) -> Picture:
    """Decode the first frame, upright by EXIF, with transparency shown over white, and at most `side` pixels long."""
    with open_image(data, name) as image:
        width, height = image.size
        working = reduced_shape((height, width), side)[::-1]
        # Pillow reports a TIFF's size as already turned.
        turned = image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        image.draft(None, working)  # a large JPEG decodes several times faster at a fraction of its size
        ImageOps.exif_transpose(image, in_place=True)
        pixels = to_rgb(image, shrink=max(image.size) // side)
    if turned:
        width, height, working = height, width, (working[1], working[0])
    pixels, file = resize(pixels, (working[1], working[0])), data if max(height, width) > side else b""
    return Picture(name, hashlib.sha256(data).hexdigest(), (height, width), pixels, file)


def reduced_shape(shape: Shape, side: int = WORKING_SIDE) -> Shape:
    return _fitted_shape(shape, min(side, max(shape)))


def fitted(pixels: NDArray[np.uint8], side: int) -> NDArray[np.uint8]:
    """Enlarged or reduced so that the longer side is `side`."""
    return resize(pixels, _fitted_shape((pixels.shape[0], pixels.shape[1]), side))


def _fitted_shape(shape: Shape, side: int) -> Shape:
    scale = side / max(shape)
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


@cached(LRUCache(_KEPT_IN_DETAIL), lambda picture: picture.digest, threading.Lock())
def _detail(picture: Picture) -> NDArray[np.uint8]:
    return decode_picture(picture.file, picture.name, DETAIL_SIDE).pixels


@contextmanager
def open_image(data: bytes, name: str) -> Iterator[Image.Image]:
    """The image in 8 bits, not yet upright; `format` is None if it had to be scaled. Failures become `InputError`."""
    _check_bytes(len(data), name)
    try:
        yield _open(data, name)
    except (InputError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise LimitError(f"{name} has too many pixels; the limit is {MAX_PIXELS // 10**6} megapixels") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image in a supported format ({', '.join(_FORMATS)})") from error
    except Exception as error:  # the decoders share no class of error
        raise InputError(f"{name} is a damaged image: {error}") from error


def _open(data: bytes, name: str) -> Image.Image:
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
    except UnidentifiedImageError:
        if data.startswith(tuple(TiffImagePlugin.PREFIXES)):
            return read_tiff(data, name)
        raise
    check_pixels(image.height, image.width, name)
    return eight_bit(image, data, name)


def resize(pixels: NDArray[np.uint8], shape: Shape) -> NDArray[np.uint8]:
    method = cv2.INTER_AREA if shape[1] < pixels.shape[1] else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(pixels, (shape[1], shape[0]), interpolation=method), np.uint8)


def encode_jpeg(pixels: NDArray[np.uint8], quality: int = 90) -> bytes:
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "JPEG", quality=quality, subsampling=0)
    return out.getvalue()


def _check_bytes(size: int, name: str) -> None:
    if size > MAX_IMAGE_BYTES:
        raise LimitError(f"{name} is {size >> 20} MiB; the limit is {MAX_IMAGE_BYTES >> 20} MiB")


def to_rgb(image: Image.Image, shrink: int = 1) -> NDArray[np.uint8]:
    """Eight-bit RGB. Shrinking by a whole factor on the way keeps a huge image from being copied at full size."""
    mode = "RGBA" if image.has_transparency_data else "RGB"
    image = image if image.mode == mode else image.convert(mode)
    if shrink > 1:
        image = image.resize((max(image.width // shrink, 1), max(image.height // shrink, 1)), Image.Resampling.BOX)
    if mode == "RGBA":
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    return np.asarray(image)
