"""Finding the trait, if there is one, that sets some regions apart from those that annotators treated otherwise."""

from collections.abc import Collection, Iterator

import numpy as np
from scipy.special import gammaln, logsumexp

from insightseg_core.data.rules import Limits, Place
from insightseg_core.data.traits import Flags, Relation
from insightseg_core.learning.matching import within
from insightseg_core.memory.cases import Cases

LEAST_IMAGES = 3  # the regions of one image share too much to show a pattern
_LEAST_COVERED = 0.5  # of the lessons
_LEAST_PRECISION = 0.6  # the share of the regions with the trait that were corrected
_LEAST_RATIO = 2  # of that share to the one among the other regions
_MOST_CHANCE = 0.002  # of so clear a split by luck; low, because some fifty traits are tried
_SIZES = (0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 50)
_CHOSEN_SIZE = 0.95  # times the merit of a size, which had ten tries at its limit


def separating_trait(cases: Cases, taught: Flags, otherwise: Flags, nameable: Collection[str]) -> Limits:
    """No limits if no trait separates the rows. A relation is only to a name in `nameable`."""
    best, most = Limits(), 0.0
    if cases.images(taught) < LEAST_IMAGES:
        return best
    lessons, others = int(taught.sum()), int(otherwise.sum())
    for limits in _traits(cases, nameable):
        has = within(limits, cases.traits)
        hits, false = int((has & taught).sum()), int((has & otherwise).sum())
        if hits < _LEAST_COVERED * lessons or hits < _LEAST_PRECISION * (hits + false):
            continue
        merit = hits / (lessons + false) * (_CHOSEN_SIZE if limits.smaller_than or limits.larger_than else 1)
        elsewhere = (lessons - hits) / max(lessons - hits + others - false, 1)
        clear = hits / (hits + false) >= _LEAST_RATIO * elsewhere and cases.images(has & taught) >= LEAST_IMAGES
        if merit > most and clear and _chance(hits, hits + false, lessons, others) <= _MOST_CHANCE:
            best, most = limits, merit
    return best


def _traits(cases: Cases, nameable: Collection[str]) -> Iterator[Limits]:
    """Of two that do equally well, the earlier is named."""
    yield from (Limits(beyond_largest=1), Limits(among_largest=1), Limits(cut_off=True))
    for relation, name in sorted(cases.traits.related, key=lambda key: (list(Relation).index(key[0]), key[1])):
        if name in nameable:
            yield Limits(relation=relation, other=name)
            if relation is not Relation.DETECTED_AS:
                yield Limits(relation=relation, other=name, negated=True)
    yield from (Limits(smaller_than=size) for size in _SIZES)
    yield from (Limits(larger_than=size) for size in reversed(_SIZES))
    yield from (Limits(place=place) for place in Place)
    yield from (Limits(beyond_largest=2), Limits(beyond_largest=3), Limits(max_count=1))
    yield from (Limits(min_count=count) for count in (2, 5, 10))


def _chance(hits: int, drawn: int, lessons: int, others: int) -> float:
    """Fisher's one-sided exact test. SciPy's own takes a second to import."""

    def ways(total: int, chosen: np.ndarray | int) -> np.ndarray:
        return np.asarray(gammaln(total + 1) - gammaln(chosen + 1) - gammaln(total - chosen + 1))

    counts = np.arange(hits, min(drawn, lessons) + 1)
    return float(
        np.exp(logsumexp(ways(lessons, counts) + ways(others, drawn - counts)) - ways(lessons + others, drawn))
    )
