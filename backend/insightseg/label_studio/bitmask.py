"""Label Studio's bitmask: a PNG of the image's size in a data URL, whose alpha is the mask."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import PngImagePlugin

from insightseg_core.data.masks import Mask, Shape
from insightseg_core.errors import InputError


def to_bitmask(mask: Mask) -> str:
    """A PNG of one bit a pixel. It is packed here because Pillow would go through a byte for every pixel."""
    height, width = mask.shape
    left, top, right, bottom = mask.xyxy
    rows = np.zeros((height, 1 + -(-width // 8)), np.uint8)  # each row starts with its filter, 0
    packed = np.packbits(mask.window((left - left % 8, top, right, bottom)), axis=1)
    rows[top:bottom, 1 + left // 8 : 1 + left // 8 + packed.shape[1]] = packed
    chunks = (
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 1, 3, 0, 0, 0),
        b"PLTE" + bytes(6),
        b"tRNS\x00\xff",
        b"IDAT" + zlib.compress(rows.tobytes(), 1),
        b"IEND",
    )
    body = b"".join(struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + body).decode()


def from_bitmask(url: str, shape: Shape) -> Mask:
    try:
        image = PngImagePlugin.PngImageFile(io.BytesIO(base64.b64decode(url.partition(",")[2])))
        if image.size != (shape[1], shape[0]):
            raise InputError(f"a bitmask is {image.width}x{image.height}, but the image is {shape[1]}x{shape[0]}")
        cover = image.convert("RGBA").getchannel("A") if image.has_transparency_data else image.convert("L")
    except (OSError, SyntaxError) as error:
        raise InputError(f"a bitmask is not a valid PNG: {error}") from error
    return Mask.from_dense(np.asarray(cover) >= 128)
