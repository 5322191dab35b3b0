"""What the page says of a project's progress. `tiles.html` and `progress.html` show it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from insightseg.web.pages.chart import edits_chart
from insightseg_core.data.work import LabelWork
from insightseg_core.evaluation.readiness import LATELY, readiness
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.records import EpisodeSummary
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.track_record import finished_by_people

_LEAST_TIMED = 5  # images on each side, before two paces are compared
_FIRST_TIMED = 10  # live images that stand for the pace at first, at most


@dataclass(frozen=True)
class Actions:
    """Over the latest live images, at one action for each region that is drawn or deleted."""

    images: int
    taken: int
    by_clicks: int
    """With no prediction, every object is drawn."""

    @property
    def saved(self) -> float:
        return 1 - self.taken / self.by_clicks


@dataclass(frozen=True)
class Pace:
    """Seconds for an image. Medians, since a task that was left open counts its whole break."""

    lately: float
    before: float | None = None
    unaided: bool = False
    """`before` is of images that had no prediction. Otherwise it is of the first that had one."""
    minutes_saved: float = 0.0
    """The difference, over the images behind `lately`."""
    images: int = 0


def progress_of(view: MemoryView) -> dict[str, Any]:
    finished = finished_by_people(view.records, view.controls)
    live, others = ([it for it in finished if it.origin.live is side] for side in (True, False))
    return {
        "chart": edits_chart(view),
        "actions": _actions(live[-LATELY:]),
        "pace": _pace(live, others),
        "readiness": readiness(_under_present_names(live, view.controls)),
        "unaided": {"images": len(others), "edits": fmean(it.edits for it in others)} if others else None,
    }


def _actions(live: Sequence[EpisodeSummary]) -> Actions | None:
    work = [each for record in live for each in record.work]
    objects = sum(it.objects for it in work)
    return Actions(len(live), sum(it.drawn + it.deleted for it in work), objects) if objects else None


def _pace(live: Sequence[EpisodeSummary], others: Sequence[EpisodeSummary]) -> Pace | None:
    aided, unaided = ([it.origin.seconds for it in side if it.origin.seconds] for side in (live, others))
    if len(aided) < _LEAST_TIMED or (len(unaided) < _LEAST_TIMED and len(aided) < 2 * _LEAST_TIMED):
        return Pace(median(aided)) if aided else None
    compared, first = len(unaided) >= _LEAST_TIMED, min(len(aided) // 2, _FIRST_TIMED)
    earlier, later = (unaided, aided[-LATELY:]) if compared else (aided[:first], aided[first:][-LATELY:])
    before, lately = median(earlier), median(later)
    return Pace(lately, before, compared, (before - lately) * len(later) / 60, len(later))


def _under_present_names(records: Sequence[EpisodeSummary], controls: Controls) -> Iterator[list[LabelWork]]:
    for record in records:
        names = dict(zip(record.labels, controls.present_names(record.labels, record.origin.time), strict=True))
        yield [it._replace(label=names.get(it.label, it.label)) for it in record.work]
