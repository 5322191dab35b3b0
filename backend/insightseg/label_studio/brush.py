"""Label Studio's brush RLE: a bit stream over row-major RGBA, whose alpha is the mask.

The header holds the number of values (32 bits), the word size (5) and four widths of a run's length (4 each). A block
is a repeat flag, a choice of width (2 bits), its length, then one value or that many. Sizes are stored minus one.
Both directions work on runs, so that the cost follows the region and not the image.
"""

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.masks import Mask, Shape
from insightseg_core.errors import InputError

_WIDTHS = np.array([3, 4, 8, 16])
_LONGEST = 1 << 16
_HEADER_BITS = 53
_OPAQUE = 128  # the editor's strokes are anti-aliased


def to_brush(mask: Mask) -> list[int]:
    runs = 4 * _runs(mask)
    values = np.arange(len(runs)) % 2 * 255
    runs, values = runs[runs > 0], values[runs > 0]
    blocks = -(-runs // _LONGEST)
    lengths = np.full(blocks.sum(), _LONGEST - 1)
    lengths[np.cumsum(blocks) - 1] = (runs - 1) % _LONGEST
    choices = np.searchsorted(1 << _WIDTHS, lengths, side="right")
    widths = _WIDTHS[choices]
    words = ((4 | choices) << widths | lengths) << 8 | np.repeat(values, blocks)
    words = np.concatenate([[runs.sum(), 8 - 1], _WIDTHS - 1, words])
    sizes = np.concatenate([[32, 5, 4, 4, 4, 4], widths + 11])
    bits = np.unpackbits(words.astype(">u4").view(np.uint8)).reshape(-1, 32)
    return list(np.packbits(bits[np.arange(32) >= 32 - sizes[:, None]]).tobytes())


def from_brush(rle: list[int], shape: Shape) -> Mask:
    """Read a mask of a known size. What the header claims is checked first and never allocated."""
    height, width = shape
    data = bytes(rle)
    header = int.from_bytes(data[:7].ljust(7, b"\0")) >> 3
    count, word = header >> 21, (header >> 16 & 31) + 1
    if count != 4 * height * width:
        raise InputError(f"a brush mask has {count // 4} pixels, but the image is {width}x{height}")
    if word != 8:
        raise InputError(f"a brush mask has {word}-bit values instead of 8")
    edges = _read_edges(data, count, [(header >> shift & 15) + 1 for shift in (12, 8, 4, 0)])
    if not edges:
        return Mask.empty(shape)
    top, bottom = edges[0] // width, -(-edges[-1] // width)
    runs = np.diff(edges, prepend=top * width, append=bottom * width)
    rows = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(bottom - top, width)
    return Mask.from_crop(shape, top, 0, rows)


def _runs(mask: Mask) -> NDArray[np.int64]:
    """Lengths of alternating clear and set runs of pixels in row order; the first and last may be 0."""
    height, width = mask.shape
    changes = np.diff(mask.pixels, axis=1, prepend=False, append=False)
    rows, columns = np.divmod(np.flatnonzero(changes), changes.shape[1])
    edges, repeats = np.unique((rows + mask.top) * width + columns + mask.left, return_counts=True)
    edges = edges[repeats == 1]  # a run that wraps a row has no edge there
    return np.asarray(np.diff(edges, prepend=0, append=height * width), np.int64)


def _read_edges(data: bytes, count: int, widths: list[int]) -> list[int]:
    """The pixels at which the mask turns on and off."""
    edges: list[int] = []
    bit, done, end = _HEADER_BITS, 0, 8 * len(data)
    data += bytes(5)

    def paint(stop: int, value: int) -> None:
        if stop >> 2 > done >> 2 and (value >= _OPAQUE) != len(edges) & 1:  # the run holds an alpha, and it differs
            edges.append(done >> 2)

    while done < count:
        window = int.from_bytes(data[bit >> 3 : (bit >> 3) + 5]) << (bit & 7)  # 40 bits, of which 33 are sure
        width = widths[window >> 37 & 3]
        length = (window >> 37 - width & (1 << width) - 1) + 1
        repeats = window >> 39 & 1
        start = bit + 3 + width
        bit = start + 8 * (1 if repeats else length)
        if bit > end:
            raise InputError("a brush mask is cut short")
        if repeats:
            paint(min(done + length, count), window >> 29 - width & 255)
            done += length
            continue
        for at in range(start, start + 8 * min(length, count - done), 8):
            paint(done + 1, int.from_bytes(data[at >> 3 : (at >> 3) + 2]) >> 8 - (at & 7) & 255)
            done += 1
    return [*edges, count >> 2] if len(edges) & 1 else edges
