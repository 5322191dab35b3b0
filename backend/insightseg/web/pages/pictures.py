"""The pictures beside an insight: which regions are shown, and how they are marked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import urlencode

import cv2
import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.boxes import ious
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Episode, Origin
from insightseg_core.data.images import WORKING_SIDE, encode_jpeg, fitted, reduced_shape, resize
from insightseg_core.data.insights import Insight
from insightseg_core.data.masks import Box, Mask, Window
from insightseg_core.data.overlay import Colour, draw_overlay
from insightseg_core.data.regions import Prediction
from insightseg_core.data.traits import Flags
from insightseg_core.learning.inventory import side_of
from insightseg_core.learning.matching import within
from insightseg_core.memory.cases import MOST_EPISODES, Cases, find_cases
from insightseg_core.memory.records import LessonSummary
from insightseg_core.memory.snapshots import MemoryView

_EXAMPLES, _COUNTER_EXAMPLES = 4, 2
_SIDE, _PREVIEW_SIDE = 480, 640
_CONTEXT, _LEAST_CONTEXT = 1.8, 0.22  # times a region's side; and as a share of the image's
_FRAME_GAP = 4
_SAME_REGION = 0.3  # box IoU
_EDGE_LEVEL = 100  # of 255; under half, so that a thin line survives shrinking
_RED, _GREEN, _BLUE, _YELLOW = (255, 60, 70), (0, 230, 118), (64, 170, 255), (255, 214, 0)
_WHITE = 255, 255, 255
_EDITS = {
    CorrectionKind.MISSED: ("Added", _GREEN),
    CorrectionKind.FALSE: ("Deleted", _RED),
    CorrectionKind.RELABELLED: ("Relabelled", _BLUE),
    CorrectionKind.PART_ADDED: ("Part added", _GREEN),
    CorrectionKind.PART_ERASED: ("Part erased", _RED),
    CorrectionKind.SPLIT: ("Split", _BLUE),
    CorrectionKind.MERGED: ("Merged", _BLUE),
}


@dataclass(frozen=True)
class Figure:
    caption: str
    origin: Origin
    query: str
    """Says which picture, in the address of `picture.jpg`."""

    @classmethod
    def of(cls, lesson: LessonSummary) -> Figure:
        query = urlencode({"episode": lesson.origin.key, "correction": lesson.index}, errors="replace")
        return cls(_EDITS[lesson.wording.kind][0], lesson.origin, query)


def figures(view: MemoryView, insight: Insight) -> tuple[list[Figure], list[Figure]]:
    """Examples from different images, and what annotators treated otherwise, from the same images if they can be."""
    latest = list({lesson.origin.key: lesson for lesson in view.lessons[insight.id]}.values())[::-1]
    examples = [Figure.of(lesson) for lesson in latest[:: max(len(latest) // _EXAMPLES, 1)][:_EXAMPLES]]
    own = (view.lessons[it.id] for it in view.snapshot.insights if it.labels & insight.labels)
    lessons = [lesson for each in own for lesson in each]
    if examples and insight.kind is CorrectionKind.MISSED:
        deleting = (it for it in view.snapshot.insights if (it.kind, it.label) == (CorrectionKind.FALSE, insight.label))
        deleted = {lesson.origin.key: lesson for it in deleting for lesson in view.lessons[it.id]}
        return examples, [Figure.of(lesson) for lesson in deleted.values()][-_COUNTER_EXAMPLES:]
    snapshot, label = view.snapshot, insight.previous_label or insight.label
    if not (cases := find_cases(snapshot.episodes[-MOST_EPISODES:], snapshot.regions, label, side_of(insight.kind))):
        return examples, []
    if examples:
        untouched = ~cases.of_lessons(lessons) & ~_regions_of_lessons(cases, lessons)
        return examples, _regions(cases, untouched, "Not corrected", _COUNTER_EXAMPLES, examples)
    inside = within(insight.limits, cases.traits)
    examples = _regions(cases, inside, "Within the limits", _EXAMPLES, ())
    return examples, _regions(cases, ~inside, "Outside them", _COUNTER_EXAMPLES, examples)


def _regions_of_lessons(cases: Cases, lessons: Sequence[LessonSummary]) -> Flags:
    """The rows that overlap a correction which is counted on the other side."""
    flags, keys = np.zeros(len(cases), bool), {it.origin.key: number for number, (it, _) in enumerate(cases.episodes)}
    for lesson in (it for it in lessons if side_of(it.wording.kind) is not cases.role and it.origin.key in keys):
        inventory, rows = cases.episodes[keys[lesson.origin.key]][1], cases.episode == keys[lesson.origin.key]
        corrected = inventory.boxes.xyxy[inventory.corrected[[lesson.index], 0]]
        flags[rows] |= ious(inventory.boxes.xyxy[cases.row[rows]], corrected)[:, 0] > _SAME_REGION
    return flags


def _regions(cases: Cases, chosen: Flags, caption: str, most: int, beside: Sequence[Figure]) -> list[Figure]:
    shown = {figure.origin.key for figure in beside}
    last = {cases.episodes[cases.episode[row]][0].origin: int(cases.row[row]) for row in np.flatnonzero(chosen)}
    origins = sorted(last, key=lambda origin: (origin.key not in shown, -origin.time))[:most]
    return [Figure(caption, it, urlencode({"episode": it.key, "region": last[it]}, errors="replace")) for it in origins]


def marked_picture(episode: Episode, correction: int | None, region: int | None, *, whole: bool) -> bytes | None:
    """A JPEG with a correction outlined, or a region: those served are numbered first. None if there is no such."""
    regions = (*episode.served.regions, *episode.submitted)
    if correction is not None and 0 <= correction < len(episode.corrections):
        edit = episode.corrections[correction]
        mask, colour, label = edit.mask, _EDITS.get(edit.kind, ("", _BLUE))[1], edit.label
    elif region is not None and 0 <= region < len(regions):
        mask, colour, label = regions[region].mask, _YELLOW, None
    else:
        return None
    picture = episode.picture
    height, width = picture.working_shape
    window = picture.surround(mask.xyxy, _CONTEXT, _LEAST_CONTEXT * max(height, width))
    window = (0, 0, width, height) if whole else window
    canvas = fitted(picture.crop(window), WORKING_SIDE if whole else _SIDE).copy()
    for kept in (it.mask for it in episode.submitted if it.label == label):
        _outline(canvas, kept, window, _WHITE, 1)
    _outline(canvas, mask, window, colour, 3 if label else 2)
    return encode_jpeg(canvas, 85)


def predicted_picture(episode: Episode, prediction: Prediction, changed: Sequence[Box]) -> bytes:
    """`changed` has boxes to frame, in the prediction's pixels."""
    pixels = resize(episode.picture.pixels, reduced_shape(episode.picture.working_shape, _PREVIEW_SIDE))
    canvas, scale = (
        draw_overlay(pixels, prediction.regions, labels=episode.policy.labels),
        len(pixels) / prediction.shape[0],
    )
    for left, top, right, bottom in ([round(side * scale) for side in box] for box in changed):
        cv2.rectangle(
            canvas, (left - _FRAME_GAP, top - _FRAME_GAP), (right + _FRAME_GAP, bottom + _FRAME_GAP), _YELLOW, 2
        )
    return encode_jpeg(canvas, 80)


def _outline(canvas: NDArray[np.uint8], mask: Mask, window: Window, colour: Colour, width: int) -> None:
    if (inside := mask.window(window)).any():
        scaled = cv2.resize(inside.view(np.uint8) * np.uint8(255), canvas.shape[1::-1]) > _EDGE_LEVEL
        outlines, _ = cv2.findContours(scaled.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        cv2.drawContours(canvas, outlines, -1, colour, width, cv2.LINE_AA)
