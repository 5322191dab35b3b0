"""The local Worker: the sources of regions that memory has fitted and chosen."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from insightseg_core.agents.local.following import Follower, Instruction
from insightseg_core.agents.local.rules import RIDER, guideline_rules
from insightseg_core.data.images import Picture
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.seams import join_tiles
from insightseg_core.data.tiles import tiles_of
from insightseg_core.learning.selection import Fit
from insightseg_core.learning.sources import Query
from insightseg_core.learning.training import LabelPrior
from insightseg_core.memory.recall import Recollection
from insightseg_core.models.objects import is_asked
from insightseg_core.models.perception import Perception


class LocalWorker:
    name = "local"

    def __init__(self, perception: Perception) -> None:
        self._perception = perception

    def prior(self, label: str, former_names: Sequence[str] = ()) -> LabelPrior:
        """What the label's name says. A renamed label still means what it meant before."""
        classes = dict.fromkeys(name for word in (label, *former_names) for name in self._perception.classes_for(word))
        return LabelPrior(tuple(name for name in classes if not is_asked(name)) or tuple(classes))

    def guidelines(self, policy: Policy, fit: Fit) -> list[Instruction]:
        """Those that it can follow as they are written."""
        trained = self._perception.detector.classes
        people = [label for label in policy.labels if RIDER in fit.detector.fits[label].classes(trained)]
        found = (each for label in people for each in guideline_rules(label, policy.rules_for(label), trained))
        return [Instruction(rule, guideline=text) for rule, text in found]

    def follow(self, picture: Picture, recalled: Recollection, found: Prediction, *, guidelines: bool) -> Prediction:
        """Any Worker's prediction, after the written rules."""
        instructions = self.guidelines(recalled.policy, recalled.fit) if guidelines else []
        instructions += (Instruction(insight.written, insight.id) for insight in recalled.rules if insight.written)
        if not instructions:
            return found
        query = Query(picture, self._perception, recalled.shortlist)

        def vouching(regions: Sequence[Region]) -> list[str]:
            return recalled.fit.detector.vouching(query, [it.resized(picture.working_shape) for it in regions])

        distinct, across = recalled.fit.conventions.as_objects(found), recalled.fit.tiling.across(picture)
        return Follower(self._perception, picture, recalled.policy, across, vouching).follow(distinct, instructions)

    def propose(self, picture: Picture, policy: Policy, recalled: Recollection) -> Prediction:
        query = Query(picture, self._perception, recalled.shortlist, recalled.adapters)
        return recalled.fit.predict(query, policy.labels)

    def propose_in_tiles(self, picture: Picture, policy: Policy, recalled: Recollection, across: int) -> Prediction:
        """With `across` tiles along the longer side, in the picture's detail. Each tile recalls for itself."""
        if across == 1:
            return self.propose(picture, policy, recalled)
        parts = []
        for tile in tiles_of(picture.in_detail(), across):
            own = replace(recalled, grid=partial(self._perception.grid, tile.picture))
            parts.append((tile, self.propose(tile.picture, policy, own)))
        return join_tiles(parts)

    def check(self, picture: Picture, recalled: Recollection, other: Prediction) -> Prediction:
        """Another Worker's prediction, less the regions that annotators' evidence rules out."""
        return recalled.fit.detector.check(Query(picture, self._perception, recalled.shortlist), other)
