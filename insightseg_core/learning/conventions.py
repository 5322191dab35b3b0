"""How a team arranges regions, whichever source found them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from insightseg_core.data.regions import Prediction
from insightseg_core.learning.contacts import fit_joining, joined
from insightseg_core.learning.overlaps import OverlapRule, fit_overlaps, with_parts
from insightseg_core.learning.storage import cacheable
from insightseg_core.learning.training import TrainingSet


@cacheable
@dataclass(frozen=True)
class Conventions:
    overlaps: tuple[OverlapRule, ...]
    joins: Mapping[str, str]
    """For each label whose touching objects form one region, the insight that says so."""

    @classmethod
    def fit(cls, training: TrainingSet) -> Conventions:
        joins = {label: fit_joining(training.recent(label), label) for label in training.priors}
        return cls(fit_overlaps(training), {label: insight for label, insight in joins.items() if insight})

    def arrange(self, prediction: Prediction, also: Iterable[tuple[str, str]] = ()) -> Prediction:
        """Best first, with each pixel in one region, except that a whole includes its parts where the team's do.

        `also` has further pairs of labels that may overlap.
        """
        apart = prediction.without_overlaps({*also, *((rule.part, rule.whole) for rule in self.overlaps)})
        return replace(apart, regions=joined(with_parts(apart.regions, self.overlaps), self.joins))

    def as_objects(self, prediction: Prediction) -> Prediction:
        """The regions that `arrange` would give, before any loses pixels to another."""
        numbered = tuple(replace(region, id=str(number)) for number, region in enumerate(prediction.regions))
        kept = replace(prediction, regions=numbered).without_overlaps({(it.part, it.whole) for it in self.overlaps})
        return replace(prediction, regions=joined([prediction.regions[int(it.id)] for it in kept.regions], self.joins))

    def overlapping(self, names: Mapping[str, str]) -> set[tuple[str, str]]:
        """The pairs of labels that may overlap, under other names."""
        return {(names[rule.part], names[rule.whole]) for rule in self.overlaps}
