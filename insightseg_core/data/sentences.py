"""Limits and rules in words."""

from collections.abc import Iterator

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.rules import Limits, Place, WrittenRule
from insightseg_core.data.traits import Relation

_PLACES = {
    Place.MIDDLE: "lie in the middle third of the image's width",
    Place.SIDES: "lie in the left or right third of the image",
}
_UNLIMITED = {
    CorrectionKind.MISSED: "Find the {label} regions that the detector misses.",
    CorrectionKind.FALSE: "Do not label things like those in the pictures as {label}.",
    CorrectionKind.RELABELLED: "Tell {label} from {previous}, as the pictures show.",
    CorrectionKind.PART_ADDED: "Complete {label} masks that stop short.",
    CorrectionKind.PART_ERASED: "Trim {label} masks that spill over.",
    CorrectionKind.SPLIT: "Give each of several touching objects its own {label} region.",
    CorrectionKind.MERGED: "Draw touching objects or pieces as one {label} region.",
}


def with_article(noun: str) -> str:
    return f"{'an' if noun[:1].lower() in 'aeiou' else 'a'} {noun}"


def clause(limits: Limits) -> str:
    """Follows "regions", as in "that are not the largest in the image"; empty if there is no limit."""
    return f" that {' and '.join(_phrases(limits))}" if limits else ""


def rule_sentence(rule: WrittenRule) -> str:
    label, which, thing = rule.label, clause(rule.limits), rule.thing and with_article(rule.thing)
    masks = f"{label} masks{which}" if which else f"the {label} mask"
    match rule.kind:
        case CorrectionKind.FALSE:
            return f"Do not label {label} regions{which}."
        case CorrectionKind.RELABELLED:
            return f"Change {rule.previous_label} regions{which} to {label}."
        case CorrectionKind.MISSED if thing:
            return f"Label as {label} detected {rule.thing} objects{which}."
        case CorrectionKind.MISSED:
            return f"Find {label} regions{which}."
        case CorrectionKind.PART_ADDED:
            return f"Include {thing} in {masks}."
    return f"Leave {thing} out of {masks}."


def plain_sentence(kind: CorrectionKind, label: str, previous_label: str | None) -> str:
    """For an insight that no trait describes."""
    return _UNLIMITED[kind].format(label=label, previous=previous_label)


def _phrases(limits: Limits) -> Iterator[str]:
    if limits.smaller_than:
        yield f"span under {limits.smaller_than:g}% of the image"
    if limits.larger_than:
        yield f"span over {limits.larger_than:g}% of the image"
    for number, verb in (limits.beyond_largest, "are not"), (limits.among_largest, "are"):
        if number:
            yield f"{verb} {'the' if number == 1 else f'among the {number}'} largest in the image"
    if limits.min_count:
        yield f"are in an image with {limits.min_count} or more of them"
    if limits.max_count:
        yield "are alone in the image" if limits.max_count == 1 else f"are in an image with {limits.max_count} or fewer"
    if limits.place:
        yield _PLACES.get(limits.place, f"lie in the {limits.place} third of the image")
    if limits.cut_off is not None:
        yield f"are {'' if limits.cut_off else 'not '}cut off by the edge of the image"
    if limits.relation and limits.other:
        relation = "also detected as" if limits.relation is Relation.DETECTED_AS else limits.relation
        yield f"are {'not ' if limits.negated else ''}{relation} {with_article(limits.other)}"
