"""How a team's outlines differ from the segmenter's: how loosely it draws edges, and which parts it adds or cuts."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.data.masks import Mask
from insightseg_core.learning.causes import CauseMap
from insightseg_core.learning.evidence import EdgeSamples, PixelEvidence
from insightseg_core.learning.logistic import fit_logistic
from insightseg_core.learning.sampling import blur, design_matrix, draw, patch_logits, patches_at
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.table import Flags, Halves
from insightseg_core.learning.training import EpisodeEvidence
from insightseg_core.models.outlines import Outline

_SAMPLES = 900  # an episode
_MOST_SAMPLES = 16_000  # a fit
_SURE = 8.0  # the segmenter's logits are cut off here
_WIDE_BLUR = 0.04  # of the mask's side, for the widest of three
_RIM = 0.95  # where that blur is nearer to 0 than this, a pixel is near the edge
_CUES = 8
_CUE_RIDGE, _PATCH_RIDGE = 0.01, 3.0
_LEAST_EPISODES = 4
_LEAST_GAIN = 0.0005  # of held-out IoU, beyond one standard error
_INSIDE_WEIGHT = 1.2  # IoU gains from a pixel that is inside a little less often than not


@cacheable
@dataclass(frozen=True, eq=False)
class EdgeFit:
    """A linear correction of the segmenter's logits."""

    coef: Floats
    """For the cues and then, if parts are fitted too, for the components of a patch vector."""
    patch_mean: float
    """What the patches add to the logit of an average pixel."""

    def redraw(self, outline: Outline, patches: Halves | None) -> Mask:
        """The mask as this team would draw it. Without `patches` only the edge moves, and no part is added or cut."""
        cues = _cues(outline)
        logits = cues[0] * _SURE
        for cue, coef in zip(cues, self.coef, strict=False):
            logits += coef * cue
        if patches is not None and len(self.coef) > _CUES:
            logits += patch_logits(patches, self.coef[_CUES:], outline.shape, outline.xyxy) - self.patch_mean
        return replace(outline, logits=logits).mask()


def sample_edges(
    outlined: Sequence[tuple[Outline, int, Mask, Mask]], patches: Halves, causes: CauseMap, rng: np.random.Generator
) -> EdgeSamples | None:
    """Each outline comes with its label, that label's true pixels, and the pixels not to judge.

    A third of its samples are where it is wrong, a third near its edge and a third elsewhere.
    """
    parts = []
    sizes = np.sqrt([outline.logits.size for outline, *_ in outlined])
    counts = (_SAMPLES * sizes / sizes.sum()).astype(int) // 3
    for (outline, label, truth, unjudged), count in zip(outlined, counts, strict=True):
        cues, true, judged = _cues(outline), truth.window(outline.xyxy), ~unjudged.window(outline.xyxy)
        wrong = (true != (outline.logits > 0)) & judged
        rim = (np.abs(cues[3]) < _RIM) & ~wrong & judged
        flat, pixels = draw(rng, [(wrong, count), (rim, count), (judged & ~wrong & ~rim, count)])
        rows, columns = np.divmod(flat, true.shape[1])
        rows, columns = rows + outline.xyxy[1], columns + outline.xyxy[0]
        part = EdgeSamples(
            cues=np.column_stack([cue.ravel()[flat] for cue in cues]).astype(np.float16),
            patches=patches_at(patches, outline.shape, rows, columns),
            share=pixels / np.float32(truth.area),  # each label of each image weighs the same, as it does in gIoU
            label=np.full(len(flat), label, np.int32),
            cause=causes.pixels[rows, columns],
            inside=true.ravel()[flat],
        )
        parts.append(part)
    return EdgeSamples.join(parts) if parts else None


def fit_edges(episodes: Sequence[tuple[EpisodeEvidence, PixelEvidence]], label: str, *, parts: bool) -> EdgeFit | None:
    """None unless it does better than the segmenter on held-out episodes. Patches are used only for `parts`."""
    own = [
        replace(samples, share=samples.share * (episode.weight[samples.cause] > 0))
        for episode, pixels in episodes
        if pixels.edges and (samples := pixels.edges[pixels.edges.label == episode.index_of(label)])
    ]
    if len(own) < _LEAST_EPISODES:
        return None
    stride = math.ceil(sum(map(len, own)) / _MOST_SAMPLES)
    samples, episode = EdgeSamples.join(own)[::stride], np.repeat(range(len(own)), list(map(len, own)))[::stride]
    features, inside = design_matrix(samples.cues, samples.patches[:, : None if parts else 0]), samples.inside
    is_cue = np.arange(features.shape[1]) < _CUES
    centre = features.mean(axis=0) * ~is_cue
    features -= centre
    plain = features[:, 0] * _SURE
    weight = samples.share * np.where(inside, _INSIDE_WEIGHT, 1).astype(np.float32) * stride
    ridge = np.where(is_cue, _CUE_RIDGE, _PATCH_RIDGE).astype(np.float32)

    def fit(rows: Flags, width: int) -> Floats:
        start = np.zeros((width, 1), np.float32)
        return fit_logistic(features[rows, :width], inside[rows], weight[rows], ridge[:width], start, plain[rows])[:, 0]

    def ious(logits: Floats) -> NDArray[Any]:
        counted = inside & (logits > 0), inside | (logits > 0)
        shared, either = (np.bincount(episode, samples.share * pixels) for pixels in counted)
        return np.asarray(shared / either.clip(1e-9))

    best, chosen, odd = ious(plain), 0, episode % 2 == 1
    for width in sorted({_CUES, features.shape[1]}):  # the edge alone, then parts as well
        shifts = [features[:, :width] @ fit(rows, width) for rows in (odd, ~odd)]
        held_out = ious(plain + np.where(odd, shifts[1], shifts[0]))
        gains = held_out - best
        if gains.mean() > gains.std(ddof=1) / math.sqrt(len(gains)) + _LEAST_GAIN:
            best, chosen = held_out, width
    if not chosen:
        return None
    coef = fit(np.ones(len(odd), bool), chosen)
    return EdgeFit(coef, float(centre[:chosen] @ coef))


def _cues(outline: Outline) -> list[Floats]:
    """Maps from -1 to 1: the logit; the mask under three blurs; nearness to its edge, twice; its holes; and 1."""
    inside = (outline.logits > 0).astype(np.float32) * 2 - 1
    side = math.sqrt(max(int((outline.logits > 0).sum()), 1))
    blurred = [blur(inside, sigma) for sigma in (1, 2, 1 + _WIDE_BLUR * side)]
    filled = np.zeros(inside.shape, np.uint8)
    outer = cv2.findContours((inside > 0).astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0]
    holes = (cv2.drawContours(filled, outer, -1, 1, cv2.FILLED) * (inside < 0)).astype(np.float32)
    rims = [1 - np.abs(blurred[0]), 1 - np.abs(blurred[2])]
    return [outline.logits.clip(-_SURE, _SURE) / _SURE, *blurred, *rims, holes, np.ones_like(inside)]
