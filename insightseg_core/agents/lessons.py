"""From corrections to lessons: a directive for each, anchored to the patches where it was made."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insightseg_core.agents.local_analyzer import LocalAnalyzer
from insightseg_core.arrays import Floats, unit
from insightseg_core.corrections import Kind
from insightseg_core.episodes import Episode
from insightseg_core.images import encode_jpeg, resize
from insightseg_core.masks import Box
from insightseg_core.memory.model import Directive, Lesson
from insightseg_core.perception.perception import Perception

_LEAST_OVERLAP = 0.3  # of a patch, for it to count towards an anchor (the paper's value)
_CROP_SIDE = 224


def draw_lessons(perception: Perception, episode: Episode, written: Mapping[int, Directive]) -> tuple[Lesson, ...]:
    """One lesson for each correction but boundary edits. The local Meta-Analyzer words those that are not `written`."""
    edits = [(index, edit) for index, edit in enumerate(episode.corrections) if edit.kind is not Kind.BOUNDARY]
    if not edits:
        return ()
    picture, analyzer = episode.picture, LocalAnalyzer(perception, episode)
    grid = perception.grid(picture)
    lessons = []
    for index, edit in edits:
        directive = written.get(index) or analyzer.directive(edit)
        crop = picture.crop(picture.surround(edit.mask.xyxy, 1.4, least=48))
        scale = _CROP_SIDE / max(crop.shape)
        lesson = Lesson(
            index=index,
            kind=edit.kind,
            label=edit.label,
            previous_label=edit.previous_label,
            directive=replace(directive, reason=edit.note or directive.reason),
            xyxy=edit.mask.xyxy,
            text_vector=perception.embed_texts([directive.text])[0],
            patch_vector=pool_anchor(grid["patches"], edit.mask.shape, edit.mask.xyxy),
            image_vector=grid["cls"],
            crop=encode_jpeg(
                resize(crop, (max(round(crop.shape[0] * scale), 1), max(round(crop.shape[1] * scale), 1))), 85
            ),
        )
        lessons.append(lesson)
    return tuple(lessons)


def pool_anchor(patches: NDArray[Any], shape: tuple[int, int], xyxy: Box) -> Floats:
    """The mean of the patches that the box covers by 30% or more; for a box too small for that, the most covered."""
    shares = []
    for cells, side, low, high in zip(patches.shape, shape, xyxy[1::-1], xyxy[:1:-1], strict=False):
        edges = np.arange(cells)
        shares.append((np.minimum(high * cells / side, edges + 1) - np.maximum(low * cells / side, edges)).clip(0))
    covered = np.outer(*shares)
    return unit(patches[covered >= min(_LEAST_OVERLAP, covered.max())].astype(np.float32).mean(axis=0))
