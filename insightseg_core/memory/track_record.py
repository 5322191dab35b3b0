"""How a memory's predictions fared with people, and the calibration of the score that follows from it."""

from collections.abc import Iterable

from insightseg_core.data.episodes import Source
from insightseg_core.data.regions import Prediction
from insightseg_core.learning.risk import UNTAUGHT
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.records import EpisodeSummary
from insightseg_core.memory.snapshots import MemoryView

_CALIBRATING = 50  # the latest live episodes
_SEARCHED = 500  # the latest episodes of any kind, among which they are looked for
_PRIOR_EDITS = 5.0  # added to those made and those expected, so that a few images move the scale little


def finished_by_people(records: Iterable[EpisodeSummary], controls: Controls) -> list[EpisodeSummary]:
    """Without excluded annotators, and in the order in which the work was first done, which saving again keeps."""
    own = (it for it in records if it.origin.source is Source.PERSON and not controls.excludes(it.origin.teacher))
    return sorted(own, key=lambda record: (record.origin.first_time, record.origin.key))


def calibrated(prediction: Prediction, view: MemoryView | None) -> Prediction:
    """Scored by the edits that people lately made for each that was expected."""
    if view is None or prediction.risk is None:
        return prediction
    records = finished_by_people(view.records[-_SEARCHED:], view.controls)
    pairs = [
        (it.edits, it.risk)
        for it in records
        if it.origin.live and not it.held and it.risk is not None and it.risk < UNTAUGHT
    ][-_CALIBRATING:]
    made, expected = (_PRIOR_EDITS + sum(pair[side] for pair in pairs) for side in (0, 1))
    return prediction.with_risk(prediction.risk, made / expected)
