"""Which regions are within a rule's limits, given that its words may be labels or the detector's classes."""

from collections.abc import Collection

from insightseg_core.data.policy import label_key
from insightseg_core.data.rules import Limits
from insightseg_core.data.traits import Flags, Traits
from insightseg_core.models.vocabulary import classes_named, spoken


def names_meant(word: str, names: Collection[str]) -> tuple[str, ...]:
    """Of labels' keys and the detector's classes, those that a word stands for."""
    return (key,) if (key := label_key(word)) in names else classes_named(spoken(word), sorted(names))


def within(limits: Limits, traits: Traits) -> Flags:
    return limits.matches(traits, names_meant)
