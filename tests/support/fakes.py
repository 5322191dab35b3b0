"""The real engine on stand-in models that see flat colours, for tests that need no accuracy.

`draw((RED, (10, 10, 40, 60)), (PINK, (70, 20, 100, 70)))` makes a PNG of filled boxes. The detector calls RED and PINK
boxes "person", BLUE ones "car" and YELLOW ones "handbag"; it is unsure of ORANGE ones ("person", not served unless
taught) and blind to GREEN ones. So deleting PINK teaches a suppression, and labelling GREEN teaches a new class.
`seed` changes the background a little, which makes another image of the same scene.
"""

import io
import re
import zlib
from dataclasses import astuple

import cv2
import numpy as np
from PIL import Image

from insightseg_core.data.arrays import unit
from insightseg_core.data.images import decode_picture, resize
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Region
from insightseg_core.models.cache import Cache
from insightseg_core.models.catalogue import ModelNames
from insightseg_core.models.openvino_runtime import OpenVino
from insightseg_core.models.perception import Perception
from insightseg_core.models.segmenter import CANVAS
from insightseg_core.models.torch_runtime import Torch
from insightseg_core.pipeline import Engine
from tests.support.needs import CACHE

RED, PINK, ORANGE = (220, 30, 30), (250, 130, 220), (250, 150, 20)
BLUE, YELLOW, GREEN = (30, 60, 220), (240, 240, 30), (30, 180, 60)
SHAPE = (96, 128)

_PALETTE = np.array([(110, 110, 110), RED, PINK, ORANGE, BLUE, YELLOW, GREEN], np.float32)
_GAIN = 100
_SEEN = {1: (0, 0.97), 2: (0, 0.9), 3: (0, 0.3), 4: (1, 0.97), 5: (2, 0.8)}  # colour: class and score


def draw(*boxes, shape=SHAPE, seed=0):
    """PNG bytes. Each box is (colour, (left, top, right, bottom)); later ones lie on top."""
    pixels = np.full((*shape, 3), 110, np.uint8)
    pixels[0, :8] = np.random.default_rng(seed).integers(100, 120, (min(8, shape[1]), 3))
    for colour, (left, top, right, bottom) in boxes:
        pixels[top:bottom, left:right] = colour
    out = io.BytesIO()
    Image.fromarray(pixels).save(out, "PNG")
    return out.getvalue()


def picture(*boxes, shape=SHAPE, seed=0):
    return decode_picture(draw(*boxes, shape=shape, seed=seed), f"scene-{seed}.png")


def region(label, box, shape=SHAPE, **fields):
    return Region(label, Mask.from_box(shape, box), **fields)


def _colours(pixels):
    return ((_PALETTE**2).sum(axis=1) - 2 * pixels.astype(np.float32) @ _PALETTE.T).argmin(axis=-1).astype(np.uint8)


class _Detector:
    classes = ("person", "car", "handbag")

    def detect(self, pixels):
        colours, rows = _colours(pixels), []
        for colour, (index, score) in _SEEN.items():
            rows += [(*p.xyxy, index, score) for p in Mask.from_dense(colours == colour).pieces() if p.area >= 16]
        table = np.array(sorted(rows, key=lambda row: -row[5]), np.float32).reshape(-1, 6)
        return {"xyxy": table[:, :4], "index": table[:, 4].astype(np.int32), "score": table[:, 5]}


class _OpenDetector:
    def detect(self, pixels, names):
        return _Detector().detect(pixels[:1, :1])


class _Segmenter:
    """A box gives its commonest colour and any YELLOW in it; a click gives the piece of its colour."""

    def encode(self, pixels, window):
        cells = cv2.resize(_colours(pixels), (CANVAS // 4,) * 2, interpolation=cv2.INTER_NEAREST_EXACT)
        return {"colours": cells[window[1] // 4 : window[3] // 4, window[0] // 4 : window[2] // 4].copy()}

    def decode(self, embedding, window, points, roles):
        colours, prompt = embedding["colours"], np.round((points - window[:2]) / 4).astype(int).clip(0)
        mask = np.zeros(colours.shape, bool)
        if roles[0] == 2:
            box = np.s_[prompt[0, 1] : prompt[1, 1], prompt[0, 0] : prompt[1, 0]]
            counts = np.bincount(colours[box].ravel(), minlength=2)
            mask[box] = np.isin(colours[box], (counts[1:].argmax() + 1, 5)) if counts[1:].any() else True
        for (x, y), role in zip(np.minimum(prompt, np.array(colours.shape[::-1]) - 1), roles, strict=True):
            if role < 2:
                pieces = cv2.connectedComponents((colours == colours[y, x]).astype(np.uint8))[1]
                mask[pieces == pieces[y, x]] = bool(role)
        return np.where(mask, np.float32(8), np.float32(-8))

    def decode_parts(self, embedding, window, parts, points, roles, learned):
        found = []
        for part, own in zip(parts, points, strict=True):
            left, top, right, bottom = (np.array(part) - np.tile(window[:2], 2)) // 4
            if learned:
                logits = (_GAIN * learned[0].mean(axis=0))[embedding["colours"]]
            else:
                logits = self.decode(embedding, window, own, roles)
            found.append(logits[top:bottom, left:right])
        return found


class _AdaptableSegmenter(_Segmenter):
    """A learned prompt says which colours its label has, wherever they are."""

    def encode(self, pixels, window):
        colours = super().encode(pixels, window)["colours"]
        fine = np.eye(8, dtype=np.float32)[colours][None]
        return {"colours": colours, "fine": fine, "middle": fine[:, ::2, ::2], "coarse": fine[:, ::4, ::4]}

    def trainable(self):
        def decoder(fine, middle, cells, places, log_weights, points, roles, tokens, added):
            return ((fine * _GAIN * tokens.mean(dim=1)[:, None, None]).sum(dim=3, keepdim=True) + 0 * added.sum(),)

        return decoder


class _PatchEncoder:
    def grid(self, pixels, cells):
        shares = cv2.resize(np.eye(8, dtype=np.float32)[_colours(resize(pixels, SHAPE))], (32, 24))
        patches, cls = _spread(shares).astype(np.float16), _spread(shares.mean(axis=(0, 1)))
        return {"patches": patches, "cls": cls, "early": shares}

    def tiled(self, pixels, cells):
        return self.grid(pixels, cells)["patches"].astype(np.float32)

    def crops(self, crops):
        counts = [np.bincount(_colours(resize(crop, (16, 16))[4:12, 4:12]).ravel(), minlength=8) for crop in crops]
        return _spread(np.array(counts) * [0.2, *[1] * 7])


def _spread(shares):
    """Over 32 components, so that each is small, as a real encoder's are."""
    return unit(shares @ np.random.default_rng(0).choice([-1, 1], (8, 32)))


class _TextEncoder:
    def embed(self, text):
        words = re.findall(r"\w+", text.lower()) or [""]
        return unit(sum(np.random.default_rng(zlib.crc32(word.encode())).normal(size=128) for word in words))


def fake_perception(folder, cache_bytes=2**28, models=ModelNames(*["fake"] * 5), *, adapts=False):  # noqa: B008
    segmenter = _AdaptableSegmenter() if adapts else _Segmenter()
    parts = _Detector(), _OpenDetector(), segmenter, _PatchEncoder(), _TextEncoder()
    return Perception(*parts, Cache(folder / "cache", cache_bytes), models, Torch("cpu"), adapts=adapts)


def fake_engine(folder, **agents):
    return Engine(fake_perception(folder), **agents)


def real_home(folder):
    """A new INSIGHTSEG_HOME that shares the converted models with other tests, so that no request waits for those."""
    home = folder / "real-home"
    home.mkdir(parents=True, exist_ok=True)
    (CACHE / "models").mkdir(parents=True, exist_ok=True)
    if not (home / "models").exists():
        (home / "models").symlink_to(CACHE / "models")
    runtime, kinds = OpenVino(home / "models"), ("detector", "open-image", "sam-encoder", "patches", "text")
    for kind, model in zip(kinds, astuple(ModelNames()), strict=True):
        runtime.network(kind, model)
    return home
