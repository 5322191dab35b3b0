"""Keeping a label's insights few: small causes are shown, and steered, together with a larger one of their sort."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from insightseg_core.data.corrections import PART_KINDS, REGROUPINGS, CorrectionKind
from insightseg_core.data.policy import label_key
from insightseg_core.learning.sources import ADDS
from insightseg_core.memory.causes import Cause
from insightseg_core.memory.decisions import Decided, joined
from insightseg_core.memory.grouping import Group

MOST_INSIGHTS = 4  # for a label, of those that are locally worded and that nobody has decided on
_LEAST_IMAGES, _LEAST_SHARE = 3, 0.2  # for a cause to stand alone; the share is of its kind's lessons
_OPPOSITES = ({*PART_KINDS}, {*REGROUPINGS})

_Bundle = list[Decided]


def family(kind: CorrectionKind) -> str:
    """Only insights of one family can be one."""
    return "finds" if kind in ADDS else "leaves out" if kind is CorrectionKind.FALSE else "draws"


def bundle(
    found: Iterable[Decided], cause_of: Mapping[Group, Cause], has_trait: Callable[[Decided], bool]
) -> list[_Bundle]:
    """Each bundle lists causes. Those that people treated differently are never in one."""
    bundles: list[_Bundle] = []
    alike: defaultdict[tuple[object, ...], defaultdict[Cause, _Bundle]] = defaultdict(lambda: defaultdict(list))
    for decided in found:
        if decided.is_local:
            treatment = label_key(decided.groups[0].grouping.label), *decided.treatment
            alike[treatment][cause_of[decided.groups[0]]].append(decided)
        else:
            bundles.append([decided])
    for by_cause in alike.values():
        bundles += _fewer([[joined(same)] for same in by_cause.values()], has_trait)
    return bundles


def _fewer(bundles: list[_Bundle], has_trait: Callable[[Decided], bool]) -> list[_Bundle]:
    """The bundles of one label and treatment. From the smallest on, one that cannot stand alone joins another.

    Unwanted things can be told apart by their pictures. Wanted ones all look like the label, and need a trait. So do
    added and erased parts, which would otherwise read as opposites.
    """
    for own in sorted(bundles, key=_size):
        kind, steered_as_one = _kind(own), own[0].text or own[0].rule
        mates = [it for it in bundles if it is not own and family(_kind(it)) == family(kind)]
        same = [it for it in mates if _kind(it) is kind or {_kind(it), kind} in _OPPOSITES]
        if not (same or (mates and steered_as_one)):
            continue
        images = len({lesson.origin.key for cause in own for lesson in cause.lessons})
        large = images >= _LEAST_IMAGES and _size(own) >= _LEAST_SHARE * sum(map(_size, (own, *same)))
        if kind in PART_KINDS:
            alone = any(has_trait(joined(it)) for it in (own, *same))
        else:
            alone = large and (kind is not CorrectionKind.MISSED or any(has_trait(joined(it)) for it in (own, *same)))
        if steered_as_one or not alone or kind in REGROUPINGS:
            max(same or mates, key=_size).extend(own)
            bundles = [it for it in bundles if it is not own]
    while len(bundles) > MOST_INSIGHTS:
        pairs = ((a, b) for a in bundles for b in bundles if a is not b and family(_kind(a)) == family(_kind(b)))
        small_one, other = min(
            pairs, key=lambda pair: (_size(pair[0]), _kind(pair[0]) != _kind(pair[1]), _size(pair[1]))
        )
        other.extend(small_one)
        bundles = [it for it in bundles if it is not small_one]
    return bundles


def _size(causes: _Bundle) -> int:
    return sum(len(group.lessons) for cause in causes for group in cause.groups)


def _kind(causes: _Bundle) -> CorrectionKind:
    return causes[0].main.kind
