"""Lays out the chart of edits per image. The template draws it as SVG."""

import math
from dataclasses import dataclass

import numpy as np

from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.track_record import finished_by_people

_BARS = 60


@dataclass(frozen=True)
class Bar:
    first: int
    last: int
    """The images that it averages, counted from 1."""
    time: float
    edits: float
    trend: float
    """The mean over the `Chart.window` images up to `last`."""


@dataclass(frozen=True)
class Chart:
    bars: list[Bar]
    ticks: list[float]
    window: int
    earliest: float
    latest: float
    """Like `earliest`, a mean over `window` images."""
    shaped: bool
    """Whether these are live episodes. Otherwise the edits are those that an empty memory would have left."""


def edits_chart(view: MemoryView) -> Chart | None:
    """Over people's live episodes, or if there are none over their others. The two are never averaged together."""
    finished = finished_by_people(view.records, view.controls)
    records = [record for record in finished if record.origin.live] or finished
    if not records:
        return None
    edits = np.array([record.edits for record in records])
    window = max(1, min(len(edits) // 2, max(10, len(edits) // 10)))
    bars = []
    for chunk in np.array_split(np.arange(len(edits)), min(len(edits), _BARS)):
        first, last = int(chunk[0]) + 1, int(chunk[-1]) + 1
        trend = float(edits[max(0, last - window) : last].mean())
        bars.append(Bar(first, last, records[last - 1].origin.first_time, float(edits[chunk].mean()), trend))
    top = max(1.0, *(max(bar.edits, bar.trend) for bar in bars))
    scale = 10.0 ** math.floor(math.log10(top / 4))
    step = next(scale * factor for factor in (1, 2, 5, 10) if scale * factor >= top / 4)
    ticks = [step * number for number in range(math.ceil(top / step) + 1)]
    shaped = records[0].origin.live
    return Chart(bars, ticks, window, float(edits[:window].mean()), float(edits[-window:].mean()), shaped)
