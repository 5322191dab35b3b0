"""Any depth, sign or offset gives the 8-bit picture, in the engine and in what `studio` uploads."""

import io
from importlib.resources import files
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from insightseg.launcher.photos import for_browser
from insightseg_core.data.images import decode_picture, find_images, read_picture
from insightseg_core.errors import InputError, LimitError

IMAGES = Path(__file__).parent / "images"
PHOTO = np.asarray(Image.open(files("skimage") / "data" / "astronaut.png"))[::2, 100:400:2]
DEPTHS = {
    "10 bits": lambda pixels: pixels.astype(np.uint16) * 4,
    "12 bits": lambda pixels: pixels.astype(np.uint16) * 16,
    "16 bits": lambda pixels: pixels.astype(np.uint16) * 257,
    "offset": lambda pixels: pixels.astype(np.uint16) * 3 + 40_000,
    "int8": lambda pixels: (pixels.astype(np.int16) - 128).astype(np.int8),
    "int16": lambda pixels: pixels.astype(np.int16) * 8 - 1024,
    "int32": lambda pixels: pixels.astype(np.int32) * 2**20 - 2**29,
    "uint32": lambda pixels: pixels.astype(np.uint32) * 2**24,
    "float16": lambda pixels: (pixels / 255).astype(np.float16),
    "kelvin": lambda pixels: (pixels / 20 + 290).astype(np.float32),
    "float64": lambda pixels: pixels * 1e-9 - 1e-7,
}
both_colours = pytest.mark.parametrize("photo", [PHOTO, PHOTO[..., 1]], ids=["rgb", "grey"])


def tiff(samples, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, samples, **{"photometric": "rgb" if samples.ndim == 3 else "minisblack", **options})
    return file.getvalue()


def error_of(data, wanted):
    pixels = decode_picture(data, "deep").pixels
    assert pixels.shape[:2] == wanted.shape[:2]
    return np.abs(pixels.astype(int) - np.atleast_3d(wanted)).max()


@both_colours
@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("options", [{}, {"compression": "lzw", "byteorder": ">", "tile": (64, 64)}])
def test_a_tiff_of_any_depth_gives_the_8_bit_pixels(photo, depth, options):
    assert error_of(tiff(DEPTHS[depth](photo), **options), photo) <= 1


@both_colours
@pytest.mark.parametrize("depth", list(DEPTHS)[:4])
def test_a_16_bit_png_gives_the_8_bit_pixels(photo, depth):
    assert error_of(imagecodecs.png_encode(DEPTHS[depth](photo)), photo) == 0


@pytest.mark.parametrize("depth", ["12 bits", "16 bits", "kelvin"])
@pytest.mark.parametrize("photometric", ["rgb", "minisblack"])
def test_planes_are_colours_and_a_fourth_that_is_no_alpha_is_left_out(depth, photometric):
    planes = DEPTHS[depth](np.moveaxis(PHOTO[..., [0, 1, 2, 0]], 2, 0))
    extra = [0] * (1 if photometric == "rgb" else 3)
    assert error_of(tiff(planes, planarconfig="separate", photometric=photometric, extrasamples=extra), PHOTO) <= 1


def test_a_dim_photo_that_uses_its_16_bits_keeps_its_exposure():
    dim = PHOTO.clip(30, 200)
    assert error_of(tiff(DEPTHS["16 bits"](dim)), dim) == 0


def test_white_may_be_zero():
    assert error_of(tiff(DEPTHS["12 bits"](255 - PHOTO[..., 1]), photometric="miniswhite"), PHOTO[..., 1]) <= 1


@pytest.mark.parametrize("encode", [tiff, imagecodecs.png_encode])
def test_deep_transparency_is_shown_over_white(encode):
    rgba, wanted = np.dstack([PHOTO, np.full(PHOTO.shape[:2], 255, np.uint8)]), PHOTO.copy()
    rgba[:9, :, 3], wanted[:9] = 0, 255
    assert error_of(encode(DEPTHS["12 bits"](rgba)), wanted) == 0


@pytest.mark.parametrize(
    ("depth", "mark", "declared", "shown"),
    [
        ("kelvin", np.nan, False, 0),
        ("kelvin", np.inf, False, 255),
        ("kelvin", -3.4e38, False, 0),
        ("kelvin", 310, True, 0),
        ("int16", -9999, False, 0),
        ("offset", 0, False, 0),
        ("12 bits", 65535, False, 255),
    ],
)
def test_missing_data_and_hot_pixels_do_not_set_the_range(depth, mark, declared, shown):
    samples, wanted = DEPTHS[depth](PHOTO), PHOTO.copy()
    samples[:60], wanted[:60] = mark, shown
    assert error_of(tiff(samples, extratags=[(42113, "s", 0, str(mark))] * declared), wanted) <= 1


@pytest.mark.parametrize("value", [0, np.nan, -5])
def test_an_empty_image_is_black(value):
    assert error_of(tiff(np.full((4, 6), value, np.float32)), np.zeros((4, 6))) == 0


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_image_is_turned_upright(orientation):
    exif, png, image = Image.Exif(), io.BytesIO(), Image.fromarray(PHOTO[..., 1])
    exif[274] = image.getexif()[274] = orientation
    upright, samples = np.asarray(ImageOps.exif_transpose(image)), DEPTHS["12 bits"](PHOTO[..., 1])
    Image.fromarray(samples).save(png, "PNG", exif=exif)
    for data in (png.getvalue(), tiff(samples, extratags=[(274, "H", 1, orientation)])):
        assert error_of(data, upright) == 0
        assert decode_picture(data, "deep").shape == upright.shape


@pytest.mark.parametrize("name", ["int32.tif", "kelvin.tif", "twelve-bit.tif", "float-rgb.tif"])
def test_a_bright_box_on_a_dark_ground_spans_the_whole_range(name):
    pixels = read_picture(IMAGES / name).pixels
    assert (pixels.min(), np.median(pixels), pixels.max()) == (0, 0, 255)


def test_many_bands_are_refused_with_their_count_and_a_remedy():
    with pytest.raises(InputError, match=r"bands13.tif has 13 bands; .*gdal_translate -b"):
        read_picture(IMAGES / "bands13.tif")


@pytest.mark.parametrize(("side", "limit"), [(13_000, "160 megapixels"), (12_000, "2048 MiB")])
def test_a_deep_tiff_is_refused_by_its_header(side, limit):
    file = io.BytesIO(tiff(np.zeros((8, 8, 3))))
    with tifffile.TiffFile(file) as opened:
        for tag in ("ImageWidth", "ImageLength"):
            opened.pages.first.tags[tag].overwrite(side)
    with pytest.raises(LimitError, match=f"the limit is {limit}"):
        decode_picture(file.getvalue(), "vast")


@pytest.mark.parametrize("name", ["float-rgb.tif", "twelve-bit.tif", "portrait.heic"])
@pytest.mark.filterwarnings("ignore:Truncated File Read")
@pytest.mark.parametrize("kept", [6, 100, -40])
def test_a_cut_file_is_an_error_that_names_it(name, kept):
    with pytest.raises(InputError, match=name):
        decode_picture((IMAGES / name).read_bytes()[:kept], name)


@pytest.mark.parametrize("name", ["portrait.heic", "ten-bit.heif"])
def test_heif_is_found_read_upright_and_uploaded_as_jpeg(name):
    wanted = np.full((200, 100, 3), 20)
    wanted[20:80, 10:50] = 220, 40, 40
    assert IMAGES / name in find_images(IMAGES)
    uploaded, data = for_browser(IMAGES / name)
    assert (uploaded, Image.open(io.BytesIO(data)).format) == (f"{Path(name).stem}.jpg", "JPEG")
    for picture in (read_picture(IMAGES / name), decode_picture(data, uploaded)):
        assert picture.shape == (200, 100)
        assert np.abs(picture.pixels - wanted).mean() < 3


@pytest.mark.parametrize(("encode", "depth"), [(imagecodecs.png_encode, "12 bits"), (tiff, "kelvin")])
def test_studio_uploads_the_8_bit_picture(tmp_path, encode, depth):
    (tmp_path / "scan").write_bytes(encode(DEPTHS[depth](PHOTO)))
    name, data = for_browser(tmp_path / "scan")
    assert name == "scan.png"
    assert np.array_equal(Image.open(io.BytesIO(data)), PHOTO)
