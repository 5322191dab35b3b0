"""How a team's outlines differ from SAM's: how loosely it draws edges, and which parts it adds or leaves out."""

import math
from collections.abc import Sequence

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.masks import Mask
from insightseg_core.learning.causes import Witness
from insightseg_core.learning.linear import fit_logits
from insightseg_core.learning.samples import blur, design, draw, join, patch_logits, patches_at, section
from insightseg_core.learning.vote import take
from insightseg_core.models.perception import Outline

_SAMPLES = 900  # an episode
_MOST_SAMPLES = 16_000  # a fit
_SURE = 8.0  # SAM's logits are cut off here
_CUE_RIDGE, _PATCH_RIDGE = 0.01, 3.0
_CUES = 8
_LEAST_EPISODES = 4
_SURENESS, _LEAST_GAIN = 1.0, 0.0005  # a held-out gain in IoU must pass this many standard errors, by this much
_LEAN = 1.2  # IoU gains from a pixel that is inside a little less often than not


def _cues(outline: Outline) -> list[Floats]:
    """Maps, each from -1 to 1, of how far inside SAM's mask a pixel lies, on several scales, and if in a hole of it."""
    inside = (outline.logits > 0).astype(np.float32) * 2 - 1
    size = math.sqrt(max(int((outline.logits > 0).sum()), 1))
    near = [blur(inside, sigma) for sigma in (1, 2, 1 + 0.04 * size)]
    filled = np.zeros(inside.shape, np.uint8)
    outer = cv2.findContours((inside > 0).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    holes = (cv2.drawContours(filled, outer, -1, 1, cv2.FILLED) * (inside < 0)).astype(np.float32)
    rims = [1 - np.abs(near[0]), 1 - np.abs(near[2])]
    return [outline.logits.clip(-_SURE, _SURE) / _SURE, *near, *rims, holes, np.ones_like(inside)]


def sample_edges(
    pairs: Sequence[tuple[Outline, int, Mask, Mask]],
    patches: Floats,
    causes: NDArray[np.int32],
    rng: np.random.Generator,
) -> Arrays:
    """Pixels in and around SAM's outlines. Each comes with its label's index, true pixels, and pixels not to judge."""
    parts: list[Arrays] = []
    sizes = np.sqrt([outline.logits.size for outline, *_ in pairs])
    for (outline, label, truth, skip), count in zip(pairs, (_SAMPLES * sizes / sizes.sum()).astype(int), strict=True):
        cues, true, judged = _cues(outline), truth.window(outline.window), ~skip.window(outline.window)
        wrong = (true != (outline.logits > 0)) & judged
        rim = (np.abs(cues[3]) < 0.95) & ~wrong & judged
        flat, share = draw(rng, [(wrong, count // 3), (rim, count // 3), (judged & ~wrong & ~rim, count // 3)])
        rows, columns = np.divmod(flat, true.shape[1])
        rows, columns = rows + outline.window[1], columns + outline.window[0]
        part: Arrays = {
            "cues": np.column_stack([cue.ravel()[flat] for cue in cues]).astype(np.float16),
            "patches": patches_at(patches, outline.shape, rows, columns),
            "inside": true.ravel()[flat],
            "share": share / np.float32(truth.area),  # each label of each image weighs the same, as it does in gIoU
            "label": np.full(len(flat), label, np.int32),
            "cause": causes[rows, columns],
        }
        parts.append(part)
    return join(parts)


def fit_edges(episodes: Sequence[tuple[Witness, Arrays]], label: str, *, with_parts: bool) -> Arrays:
    """`weights` that correct SAM's logits, or nothing unless they do better than SAM on held-out episodes."""
    parts: list[Arrays] = []
    for witness, pixels in episodes:
        if (samples := section(pixels, "edge_")) and (own := samples["label"] == witness.position(label)).any():
            part = take(samples, own)
            share = part["share"] * (witness.weight[part["cause"]] > 0)
            parts.append({**part, "share": share, "episode": np.full(len(share), len(parts))})
    if len(parts) < _LEAST_EPISODES:
        return {}
    samples = join(parts)
    stride = math.ceil(len(samples["share"]) / _MOST_SAMPLES)
    samples = take(samples, np.arange(0, len(samples["share"]), stride))
    features, inside = design(samples["cues"], samples["patches"][:, : None if with_parts else 0]), samples["inside"]
    centre = features.mean(axis=0) * (np.arange(features.shape[1]) >= _CUES)
    features -= centre
    plain, weight = features[:, 0] * _SURE, samples["share"] * np.where(inside, _LEAN, 1).astype(np.float32) * stride
    ridge = np.where(np.arange(features.shape[1]) < _CUES, _CUE_RIDGE, _PATCH_RIDGE).astype(np.float32)

    def fit(rows: NDArray[np.bool_], width: int) -> Floats:
        start = np.zeros((width, 1), np.float32)
        return fit_logits(features[rows, :width], inside[rows], weight[rows], ridge[:width], start, plain[rows])[:, 0]

    def ious(logits: Floats) -> NDArray[np.float64]:
        counted = inside & (logits > 0), inside | (logits > 0)
        shared, either = (np.bincount(samples["episode"], samples["share"] * pixels) for pixels in counted)
        return np.asarray(shared / either.clip(1e-9), np.float64)

    best, chosen, odd = ious(plain), 0, samples["episode"] % 2 == 1
    for width in sorted({_CUES, features.shape[1]}):  # the edge alone, then parts as well
        shifts = [features[:, :width] @ fit(rows, width) for rows in (odd, ~odd)]
        held_out = ious(plain + np.where(odd, shifts[1], shifts[0]))
        gains = held_out - best
        if gains.mean() > _SURENESS * gains.std(ddof=1) / math.sqrt(len(gains)) + _LEAST_GAIN:
            best, chosen = held_out, width
    if not chosen:
        return {}
    weights = fit(np.ones(len(odd), bool), chosen)
    return {"weights": weights, "shift": np.array([centre[:chosen] @ weights])}


def redraw(outline: Outline, edges: Arrays, patches: Floats | None) -> Mask:
    """The mask as this team would draw it. Without `patches` only the edge moves, and no part is added or cut."""
    if not edges:
        return outline.mask()
    weights, cues = edges["weights"], _cues(outline)
    logits = cues[0] * _SURE
    for cue, weight in zip(cues, weights, strict=False):
        logits += weight * cue
    if patches is not None and len(weights) > _CUES:
        logits += patch_logits(patches, weights[_CUES:], outline.shape, outline.window) - edges["shift"][0]
    return outline.mask(logits)
