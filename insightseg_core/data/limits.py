"""Limits on input. Each lies above real use and is checked before the costly work."""

from insightseg_core.errors import LimitError

MAX_PIXELS = 160_000_000  # a 150-megapixel medium-format frame fits
MAX_IMAGE_BYTES = 256 * 2**20
MAX_SAMPLE_BYTES = 2 * 2**30  # of one decoded image; the largest frame fits as float32 RGB
MAX_REGIONS = 2_000  # in one image
MAX_LABELS = 500
MAX_GUIDELINE_BYTES = 2**20


def check_pixels(height: int, width: int, what: str) -> None:
    """Refuse an image or mask by the size that its header claims."""
    if height * width > MAX_PIXELS:
        raise LimitError(f"{what} is {width}x{height} pixels; the limit is {MAX_PIXELS // 10**6} megapixels")


def check_samples(size: int, what: str) -> None:
    if size > MAX_SAMPLE_BYTES:
        raise LimitError(f"{what} is {size >> 20} MiB once decoded; the limit is {MAX_SAMPLE_BYTES >> 20} MiB")


def check_regions(count: int, what: str) -> None:
    if count > MAX_REGIONS:
        raise LimitError(f"{what} has {count} regions; the limit is {MAX_REGIONS} an image")
