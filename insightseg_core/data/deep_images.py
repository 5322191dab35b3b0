"""Images that Pillow cuts to their high byte or cannot open: more than 8 bits a sample, signed, float or multi-band."""

from __future__ import annotations

import io
import math
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from insightseg_core.data.limits import check_pixels, check_samples
from insightseg_core.errors import InputError

_ORIENTATION = ExifTags.Base.Orientation
_GREY_OR_RGB = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.RGB)
_SAMPLED_PIXELS = 2**21  # the range is estimated from about this many, and scaling works on this many at a time
_MOST_OUTLIERS, _LEVELS_PER_OUTLIER = 16, 32  # distinct values at each end of the range


def eight_bit(image: Image.Image, data: bytes, name: str) -> Image.Image:
    """The image that Pillow has opened from `data`, read again at full depth if it has more than 8 unsigned bits."""
    if isinstance(image, PngImageFile) and ";16" in str(image.tile[0].args):
        samples = np.atleast_3d(imagecodecs.png_decode(data))
        return _to_image(samples, image.getexif().get(_ORIENTATION, 1), alpha=samples.shape[2] in (2, 4))
    if (
        isinstance(image, TiffImageFile)
        and image.tag_v2.get(ExifTags.Base.PhotometricInterpretation, 0) in _GREY_OR_RGB
    ):
        bits, kinds = (image.tag_v2.get(tag, (1,)) for tag in (ExifTags.Base.BitsPerSample, ExifTags.Base.SampleFormat))
        if max(bits) > 8 or max(kinds) > 1:
            return read_tiff(data, name)
    return image


def read_tiff(data: bytes, name: str) -> Image.Image:
    """The first page, in 8 bits. A band after the grey or the three colours is used only if it is marked as alpha."""
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        page = file.pages.first
        check_pixels(page.imagelength, page.imagewidth, name)
        if page.samplesperpixel > 4:
            raise InputError(
                f"{name} has {page.samplesperpixel} bands; save the three to show as red, green and blue, "
                "for example with `gdal_translate -b 4 -b 3 -b 2 in.tif out.tif`"
            )
        if page.photometric not in _GREY_OR_RGB or page.dtype is None or page.dtype.kind not in "uif":
            raise InputError(f"{name} is a kind of TIFF that cannot be read; save it as grey or RGB")
        check_samples(max(page.size, math.prod(page.chunks)) * page.dtype.itemsize, name)
        planes = page.asarray(squeeze=False)[:, 0]  # separate bands x height x width x interleaved bands
        samples = np.moveaxis(planes, 0, 2).reshape(page.imagelength, page.imagewidth, -1)
        return _to_image(
            samples,
            page.tags.valueof(_ORIENTATION, 1),
            alpha=samples.shape[2] in (2, 4) and any(page.extrasamples[-1:]),
            premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
            inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
            no_data=page.nodata if "GDAL_NODATA" in page.tags else math.nan,
        )


def _to_image(
    samples: NDArray[Any],
    orientation: int,
    *,
    alpha: bool,
    premultiplied: bool = False,
    inverted: bool = False,
    no_data: float = math.nan,
) -> Image.Image:
    """From height x width x bands. The colours share one range, so that hues stay."""
    colours = samples[..., : 3 if samples.shape[2] > 2 else 1]
    low, high = _value_range(colours, no_data)
    bands = [_scaled(colours, *((high, low) if inverted else (low, high)), no_data)]
    if alpha:
        opaque = 2 ** np.ceil(np.log2(float(np.nanmax(samples[..., -1], initial=1))))  # by the bits in use
        bands.append(_scaled(samples[..., -1:], 0, opaque, math.nan))
    mode = ("RGB" if colours.shape[2] == 3 else "L") + ("a" if premultiplied else "A") * alpha
    image = Image.frombytes(mode, (samples.shape[1], samples.shape[0]), np.dstack(bands).tobytes())
    image = image.convert(mode.upper())
    image.getexif()[_ORIENTATION] = int(orientation)
    return image


def _value_range(samples: NDArray[Any], no_data: float) -> tuple[float, float]:
    """The values to show as black and white. A few far from all others are hot pixels or marks for missing data."""
    if samples.dtype == np.uint8:
        return 0, 2**8
    step = math.ceil(math.sqrt(samples[..., 0].size / _SAMPLED_PIXELS))
    levels = np.unique(samples[::step, ::step])
    levels = levels[np.isfinite(levels) & (levels != no_data)].astype(np.float64)
    if len(levels) < 2:
        return 0, float(levels.max(initial=1))
    suspects = min(len(levels) // _LEVELS_PER_OUTLIER, _MOST_OUTLIERS)
    low, high = levels[suspects], levels[-1 - suspects]
    low, high = levels[(levels >= 2 * low - high) & (levels <= 2 * high - low)][[0, -1]]
    # A picture that uses most of its 16 bits already has the exposure that its maker chose.
    return (0, 2**16) if samples.dtype == np.uint16 and high - low >= 2**15 else (low, high)


def _scaled(samples: NDArray[Any], black: float, white: float, no_data: float) -> NDArray[np.uint8]:
    """Missing data is black."""
    scaled = np.empty(samples.shape, np.uint8)
    rows = max(_SAMPLED_PIXELS // samples.shape[1], 1)
    for top in range(0, len(samples), rows):
        strip = samples[top : top + rows]
        shares = (strip.astype(np.float64).clip(min(black, white), max(black, white)) - black) / (white - black)
        scaled[top : top + rows] = np.where(np.isnan(shares) | (strip == no_data), 0, (shares * 256).clip(max=255))
    return scaled
