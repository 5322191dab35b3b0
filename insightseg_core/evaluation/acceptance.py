"""Up to which risk predictions can go unchecked, if at most a given share of them may need an edit.

A few limits are chosen from the risks alone, and each gets an exact binomial test, with Bonferroni's correction.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from insightseg_core.data.policy import label_key
from insightseg_core.evaluation.readiness import upper_bound
from insightseg_core.learning.risk import UNTAUGHT
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.track_record import finished_by_people

CONFIDENCE = 0.95

_TAIL = 1 - CONFIDENCE
_WINDOW = 1000  # the latest checked images
_SHRINK = 1.5  # each limit admits so many times fewer images than the one before
_LATEST = 20  # images within a limit, which are tested apart for a turn for the worse


class Checked(NamedTuple):
    """A prediction that a person went over."""

    risk: float
    wrong: bool
    """It needed an edit."""


@dataclass(frozen=True)
class Limit:
    risk: float
    images: int
    wrong: int
    """Of the checked `images` with at most that risk."""
    bound: float
    """The most that the share of wrong ones can be, at `CONFIDENCE`."""


def checked_images(view: MemoryView, key_prefix: str, labels: Collection[str]) -> list[Checked]:
    """The local Worker's predictions for all of `labels`, oldest first. An image is wrong if anyone edited it."""
    asked, images = set(map(label_key, labels)), dict[str, Checked]()
    for record in finished_by_people(view.records, view.controls):
        origin = record.origin
        if not origin.live or record.risk is None or not origin.key.startswith(key_prefix):
            continue
        if asked <= set(map(label_key, view.controls.present_names(record.labels, origin.time))):
            risk, wrong = images.get(record.image, (record.risk, False))
            images[record.image] = Checked(risk, wrong or record.edits > 0)
    return [image for image in images.values() if image.risk < UNTAUGHT][-_WINDOW:]


def find_limit(record: Sequence[Checked], max_error: float) -> Limit | None:
    """The highest that the record supports. `record` is oldest first."""
    risks, sizes = sorted(image.risk for image in record), _sizes(len(record), max_error)
    for size in sizes:
        within = [image.wrong for image in record if image.risk <= risks[size - 1]]
        bound = upper_bound(sum(within), len(within), _TAIL / len(sizes))
        if bound <= max_error and not _is_above(within[-_LATEST:], max_error):
            return Limit(risks[size - 1], len(within), sum(within), bound)
    return None


def least_images(max_error: float, tests: int = 1) -> int:
    """How many must have been checked, with none of them wrong, to support a bound."""
    return math.ceil(math.log(_TAIL / tests) / math.log1p(-max_error))


def _sizes(total: int, max_error: float) -> list[int]:
    """How many of the least risky images each test takes, most first. A test that could not pass is left out."""
    sizes: list[int] = []
    while (size := int(total / _SHRINK ** len(sizes))) >= least_images(max_error, len(sizes) + 1):
        sizes.append(size)
    return sizes


def _is_above(wrong: Sequence[bool], share: float) -> bool:
    """Whether these images alone show that more than a share is wrong."""
    return 1 - upper_bound(len(wrong) - sum(wrong), len(wrong), _TAIL) > share
