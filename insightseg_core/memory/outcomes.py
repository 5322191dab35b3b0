"""What became of the insights that shaped a prediction, and when that makes one stale."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from insightseg_core.data.corrections import Correction, CorrectionKind
from insightseg_core.data.episodes import Episode
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Suppression

STALE_AFTER = 3  # episodes: one or two may be an annotator's slips
STALE_WINDOW = 8  # the latest episodes in which the insight fired

KEPT = "kept"
UNSEEN = "unseen"
REDRAWN = "redrawn"

Outcome = tuple[str, str, int]
"""An insight's id, a fate, and how many regions met it. A served region's fate is KEPT or the kinds of its
corrections joined by "+"; a suppression's is UNSEEN or REDRAWN."""

# Trimming a region says nothing against the insight that found it, nor deleting it against one that trimmed it.
_OVERRULED_BY: dict[CorrectionKind, set[str]] = {
    CorrectionKind.MISSED: {REDRAWN, CorrectionKind.FALSE, CorrectionKind.RELABELLED},
    CorrectionKind.FALSE: {REDRAWN},
    CorrectionKind.RELABELLED: {REDRAWN, CorrectionKind.RELABELLED},
    CorrectionKind.PART_ADDED: {REDRAWN, CorrectionKind.PART_ERASED},
    CorrectionKind.PART_ERASED: {REDRAWN, CorrectionKind.PART_ADDED},
    CorrectionKind.SPLIT: {CorrectionKind.MERGED},
    CorrectionKind.MERGED: {CorrectionKind.SPLIT},
}
_UNTESTED = {UNSEEN, CorrectionKind.FALSE, CorrectionKind.RELABELLED}


@dataclass(frozen=True)
class FiringCounts:
    """Counts of regions and suppressions."""

    fired: int = 0
    upheld: int = 0
    overruled: int = 0


def find_outcomes(episode: Episode) -> list[Outcome]:
    edits = [edit for edit in episode.corrections if edit.kind is not CorrectionKind.BOUNDARY]
    counts: Counter[tuple[str, str]] = Counter()
    for region in (region for region in episode.served.regions if region.insights):
        kinds = {edit.kind for edit in edits if edit.insights == region.insights and _touch(edit, region.mask)}
        counts.update((insight, "+".join(sorted(kinds)) or KEPT) for insight in region.insights)
    for suppression in episode.served.suppressed:
        fate = REDRAWN if any(_redraws(edit, suppression) for edit in edits) else UNSEEN
        counts.update((insight, fate) for insight in suppression.insights)
    return [(insight, fate, count) for (insight, fate), count in sorted(counts.items())]


def count_firings(kind: CorrectionKind, fates: Iterable[tuple[str, int]]) -> FiringCounts:
    """Judge the fates of one episode's regions for an insight of this kind."""
    fired = upheld = overruled = 0
    for fate, count in fates:
        happened = set(fate.split("+"))
        fired += count
        if happened & _OVERRULED_BY[kind]:
            overruled += count
        elif not happened & _UNTESTED:
            upheld += count
    return FiringCounts(fired, upheld, overruled)


def keeps_being_overruled(
    firings: Sequence[tuple[float, FiringCounts]], taught: Sequence[float], *, ever: bool = False
) -> bool:
    """`taught` has the time of each episode that taught the insight, and `firings` of each where it fired.

    It takes as many episodes to bring an insight back as to make it stale, so one slip undoes no change of policy.
    With `ever`, better firings that follow do not bring it back.
    """
    for start, end in pairwise((*taught[-STALE_AFTER:], math.inf)):
        spell = [counts for time, counts in firings if start < time <= end]
        ends = range(STALE_AFTER, len(spell) + 1) if ever else [len(spell)]
        if any(_overruled(spell[max(last - STALE_WINDOW, 0) : last]) for last in ends):
            return True
    return False


def _overruled(lately: Sequence[FiringCounts]) -> bool:
    """Whether people undid the insight's work in several episodes, and in most where it fired lately."""
    against = sum(2 * episode.overruled >= episode.fired for episode in lately)
    return against >= STALE_AFTER and 2 * against > len(lately)


def _touch(edit: Correction, region: Mask) -> bool:
    if edit.kind is CorrectionKind.PART_ADDED:  # lies outside the region, and next to it
        left, top, right, bottom = edit.mask.xyxy
        reach = max(right - left, bottom - top) // 4 + 2
        return bool(region.window((left - reach, top - reach, right + reach, bottom + reach)).any())
    if edit.kind is CorrectionKind.MERGED:  # holds the region, and others
        return 2 * region.overlap(edit.mask) > region.area
    return 2 * region.overlap(edit.previous_mask or edit.mask) >= (edit.previous_mask or edit.mask).area


def _redraws(edit: Correction, suppression: Suppression) -> bool:
    """One brush region may hold several objects, so its pieces are tried too."""
    if (
        edit.kind not in (CorrectionKind.MISSED, CorrectionKind.PART_ADDED, CorrectionKind.RELABELLED)
        or edit.label != suppression.label
    ):
        return False
    box = Mask.from_box(edit.mask.shape, suppression.xyxy)
    if not edit.mask.overlap(box):
        return False
    drawn = (Mask.from_box(box.shape, mask.xyxy) for mask in (edit.mask, *edit.mask.pieces()))
    return any(
        each.iou(box) >= 0.5 or (edit.kind is CorrectionKind.MISSED and _fills_much_of(each, box)) for each in drawn
    )


def _fills_much_of(drawn: Mask, box: Mask) -> bool:
    """The visible part of an object, such as the bowl of a spoon behind a cup."""
    return drawn.overlap(box) >= max(0.9 * drawn.area, 0.25 * box.area)
