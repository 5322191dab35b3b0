"""The images that `studio` imports: a user's files, or samples."""

import io
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from insightseg_core.data.images import decode_picture, encode_jpeg, open_image, read_image_bytes, to_rgb

SAMPLE_LABELS = ("Person", "Cat", "Cup", "Spoon")

_SAMPLES = ("coffee", "astronaut", "chelsea", "camera")  # public domain or CC0, and inside scikit-image's wheel
_UPLOADED_AS = {"JPEG": (".jpg", ".jpeg"), "MPO": (".jpg", ".jpeg"), "PNG": (".png",)}  # some exports skip WebP


def write_samples(folder: Path) -> Path:
    """Each photo, then a mirrored crop of each, on which a correction of the first can show."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, (name, pixels) in enumerate(_samples(), 1):
        (folder / f"{number}-{name}.jpg").write_bytes(encode_jpeg(pixels))
    return folder


def for_browser(file: Path) -> tuple[str, bytes]:
    """A name and content that Label Studio accepts and a browser shows. Raises InputError for a broken image."""
    data = read_image_bytes(file)
    stem = file.stem.encode(errors="replace").decode()[:60]  # Label Studio cuts a long name anywhere
    with open_image(data, str(file)) as image:
        if suffixes := _UPLOADED_AS.get(image.format or ""):
            decode_picture(data, str(file))
            return stem + (file.suffix if file.suffix.lower() in suffixes else suffixes[0]), data
        pixels = to_rgb(ImageOps.exif_transpose(image))
    if image.format == "HEIF":  # a phone's photo, which as a PNG would be many times as large
        return f"{stem}.jpg", encode_jpeg(pixels, quality=95)
    converted = io.BytesIO()
    Image.fromarray(pixels).save(converted, "PNG", compress_level=1)
    return f"{stem}.png", converted.getvalue()


def _samples() -> Iterator[tuple[str, NDArray[np.uint8]]]:
    folder = files("skimage") / "data"
    photos = {name: decode_picture((folder / f"{name}.png").read_bytes(), name).pixels for name in _SAMPLES}
    yield from photos.items()
    for name, pixels in photos.items():
        height, width = pixels.shape[:2]
        yield f"{name}-mirrored", pixels[: height * 14 // 15, width // 12 :][:, ::-1]
