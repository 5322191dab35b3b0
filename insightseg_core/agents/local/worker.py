"""The local Worker: the sources of regions that memory has fitted and chosen."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from insightseg_core.agents.local.rules import excluded_mounts
from insightseg_core.data.images import Picture
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction
from insightseg_core.data.seams import join_tiles
from insightseg_core.data.tiles import tiles_of
from insightseg_core.learning.sources import Query
from insightseg_core.learning.training import LabelPrior
from insightseg_core.memory.recall import Recollection
from insightseg_core.models.objects import is_asked
from insightseg_core.models.perception import Perception


class LocalWorker:
    name = "local"

    def __init__(self, perception: Perception) -> None:
        self._perception = perception

    def prior(self, policy: Policy, label: str, former_names: Sequence[str] = ()) -> LabelPrior:
        """What the label's name and the guidelines say. A renamed label still means what it meant before."""
        classes = dict.fromkeys(name for word in (label, *former_names) for name in self._perception.classes_for(word))
        trained = tuple(name for name in classes if not is_asked(name))
        mounts = excluded_mounts(label, policy.rules_for(label), self._perception.detector.classes)
        return LabelPrior(trained or tuple(classes), mounts)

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
