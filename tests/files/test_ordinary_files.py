"""Files as people save them work, and what is past a limit is refused under a cap on memory and time."""

import io
import json
import os
import struct
import tracemalloc
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from insightseg_core.data.masks import Mask
from tests.files.support import WANTED, coco, counts_in, regions_in, run_capped, scene, scenes, stored, write
from tests.support.fakes import RED, SHAPE, draw
from tests.support.needs import shared

LABEL = ("label", "new", "--labels", "Person", "--out", "out.json")


def test_every_sample_format_is_read_as_a_viewer_shows_it(run):
    folder = shared("formats")
    files = [path for path in folder.glob("*/*") if path.name != "LICENSE"]
    run("label", folder, "--labels", "Unseen", "--out", "out.json", "--overlays", "seen")
    sizes = {i["file_name"]: (i["width"], i["height"]) for i in json.loads(Path("out.json").read_text())["images"]}
    assert len(sizes) == len(files) > 25
    for path in files:
        name, image = path.relative_to(folder), ImageOps.exif_transpose(Image.open(path))
        assert sizes[name.as_posix()] == image.size
        if image.mode.startswith("I"):
            values = np.asarray(image, float)
            image = Image.fromarray(((values - values.min()) * 255 / np.ptp(values)).astype(np.uint8))
        viewed = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
        ours = Image.open(
            next(p for p in (Path("seen", name.with_suffix(".jpg")), Path(f"seen/{name}.jpg")) if p.exists())
        )
        difference = np.asarray(ours.resize((32, 32)), int) - np.asarray(viewed.resize((32, 32)), int)
        assert np.abs(difference).mean() < 6, name


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
def test_all_eight_orientations_give_upright_masks_and_take_upright_labels(run, suffix):
    turns = Image.Transpose
    undo = [None, turns.FLIP_LEFT_RIGHT, turns.ROTATE_180, turns.FLIP_TOP_BOTTOM]
    undo += [turns.TRANSPOSE, turns.ROTATE_90, turns.TRANSVERSE, turns.ROTATE_270]
    upright = Image.open(io.BytesIO(draw((RED, WANTED))))
    Path("new").mkdir()
    for tag, turn in enumerate(undo, 1):
        exif = Image.Exif()
        exif[274] = tag
        quality = {"jpg": {"quality": 100, "subsampling": 0}, "webp": {"lossless": True}}.get(suffix, {})
        (upright if turn is None else upright.transpose(turn)).save(f"new/{tag}.{suffix}", exif=exif, **quality)
    run(*LABEL)
    regions = regions_in("out.json")
    assert [own[0].mask.iou(Mask.from_box(SHAPE, WANTED)) > 0.9 for own in regions.values()] == [True] * 8
    run("learn", "new", write("teach.json", coco(list(regions))))
    with stored() as memory:
        assert not memory.snapshot().insights


def test_any_file_name_works_and_stays_text(run):
    names = ["IMG_1.JPG", "a/same.png", "b/same.png", "b/c/same.PNG", "été à 東京.png", "[red]x[-] $(id) 50%.png"]
    names += ["\x1b[2Jwipe.png", os.fsdecode(b"latin\xe9.png"), "-dash.png"]
    for seed, name in enumerate(names):
        write(f"new/{name}", scene(seed))
    for clutter in ("._IMG_1.JPG", ".thumbnails/1.png", "Thumbs.db", "notes.txt"):
        write(f"new/{clutter}", b"clutter")
    write("new/\x1b]0;[bold]broken.png", b"")
    outputs = ["--masks", "masks", "--yolo", "yolo", "--overlays", "overlays", "--label-studio", "tasks.json"]
    errors = run(*LABEL, *outputs, code=1).err
    assert "\N{REPLACEMENT CHARACTER}]0;[bold]broken.png" in errors
    assert "\x1b" not in errors
    assert counts_in("out.json") == dict.fromkeys(names, 2)
    assert len(list(Path("masks").rglob("*.png"))) == len(names)
    assert f"{len(names)} new" in run("learn", "new", "out.json").out


RULES = ["Label each café guest \u2013 even seated.", "Don\u2019t label posters."]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "# PERSON\r\n\r\n- {}\r\n- {}\r\n",
        "Person:\r\n{}\r\n{}",
        "<h1>person</h1>\r\n<ul><li>{}</li>\r\n<li>{}</li></ul>",
    ],
    ids=["markdown", "text", "html"],
)
def test_files_saved_on_windows(run, text, encoding):
    write("teach/sub/é.png", scene(0))
    data = json.dumps(coco(["sub\\é.png"]), indent=2, ensure_ascii=encoding == "cp1252").replace("\n", "\r\n")
    guidelines = write("rules.txt", text.format(*RULES).encode(encoding))
    run("learn", "teach", write("teach.json", data.encode(encoding)), "--guidelines", guidelines)
    with stored() as memory:
        (key,) = memory.origins()
        assert [(rule.text, rule.label) for rule in memory.episode(key).policy.rules] == [(r, "Person") for r in RULES]


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">II", width, height) + scene(0)[24:29]
    return scene(0)[:12] + header + struct.pack(">I", zlib.crc32(header)) + scene(0)[33:]


def sparse(path, size):
    os.truncate(write(path, scene(0)), size)
    return path


def test_images_past_a_limit_are_refused_cheaply(run):
    scenes("new", 1)
    write("new/wide.png", png_claiming(13_000, 13_000))
    write("new/vast.png", png_claiming(2**31 - 1, 2**31 - 1))
    sparse("new/heavy.png", 2**36)
    result = run_capped(*LABEL)
    assert result.code == 1
    for line in ("wide.png is 13000x13000 pixels; the limit", "vast.png has too many pixels", "heavy.png is 65536 MiB"):
        assert line in result.err
    assert counts_in("out.json") == {"0.png": 2}


def test_annotations_past_a_limit_are_refused_cheaply(run):
    data = coco([*scenes("teach", 6), "heavy.png"])
    sparse("teach/heavy.png", 2**36)
    bombs = [
        {"size": [10**6, 10**6], "counts": [0, 10**12]},
        {"size": [96, 128], "counts": [0, 2**40]},
        [[0, 0, 2e9, 0, 2e9, 2e9]],
        [[0, 0, 250, 190] * 100_000],
    ]
    for annotation, bomb in zip(data["annotations"], bombs, strict=False):
        annotation["segmentation"] = bomb
    data["annotations"] += [data["annotations"][4]] * 20_000
    result = run_capped("learn", "teach", write("teach.json", data))
    assert result.code == 1
    for line in ("1000000x1000000", "do not add up", "far outside", "outline is longer", "20001 regions", "65536 MiB"):
        assert line in result.err
    assert "1 new" in result.out


def test_files_past_a_limit_are_refused_unread(run):
    scenes("new", 1)
    huge = sparse("huge", 2**36)
    assert "the limit is 1024 MiB" in run("learn", "new", huge, code=1).err
    assert "limited to 1 MiB" in run(*LABEL, "--guidelines", huge, code=1).err


def test_ten_times_the_images_take_no_more_memory(run, monkeypatch):
    """Each prediction's masks take over 100 kB, so keeping them would show."""
    monkeypatch.setattr("insightseg_core.models.cache._RAM_BYTES", 2**20)
    peaks = []
    for start, count in ((0, 1), (10, 8), (100, 80)):
        for seed in range(start, start + count):
            write(f"set{count}/{seed}.png", draw((RED, (20, 20, 380, 380)), shape=(400, 400), seed=seed))
        tracemalloc.start()
        run("label", f"set{count}", "--labels", "Person", "--out", "out.json", "--label-studio", "tasks.json")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 72 * 50_000
