"""Evidence that is made up, so that the right fit is known."""

import numpy as np

from insightseg_core.data.arrays import unit
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Origin, Source
from insightseg_core.data.insights import CountedEpisode, Insight, InsightState
from insightseg_core.learning.evidence import (
    NO_LABEL,
    Candidates,
    Causes,
    Features,
    RegionEvidence,
    TrueRegions,
    name_hash,
)
from insightseg_core.learning.training import EpisodeEvidence, LabelPrior

PERSON, WEED = LabelPrior(("person",)), LabelPrior(("?weed",))
UNTOUCHED, EDITED = 0, 1  # the two causes of every episode


def features(looks, *, prior=2.0, name="person", seed=0):
    """A row for each letter of `looks`. Rows of one letter look alike, and those of different letters do not."""
    rng, count = np.random.default_rng(seed), len(looks)
    kinds = np.array([np.random.default_rng(ord(letter)).normal(size=64) for letter in looks])
    embedding = unit(kinds + 0.7 * rng.normal(size=kinds.shape)).astype(np.float16)
    traits, context = np.zeros((count, 11), np.float32), np.zeros((count, 3), np.float16)
    return Features(np.full(count, name_hash(name)), np.full(count, prior, np.float32), traits, context, embedding)


def episode(number, kept="", deleted="", *, labels=("Person",), source=Source.PERSON, idle=(), companions=None, **more):
    """Candidates of area 100, of which the `kept` have the first label. Edits belong to the insight "taught"."""
    rows, count, candidates = features(kept + deleted, seed=number, **more) if kept + deleted else None, len(kept), None
    if rows:
        wanted = np.arange(len(rows)) < count
        label, cause = np.where(wanted, 0, NO_LABEL), np.where(wanted == (rows.prior > 0), UNTOUCHED, EDITED)
        area, boxes = np.full(len(rows), 100, np.float32), np.zeros((len(rows), 4), np.float32)
        candidates = Candidates(rows, boxes, label, np.full(len(rows), NO_LABEL), area, area * wanted, cause)
    measures = (np.full(count, value, np.float32) for value in (100, 0.1, 0.5, 1))
    truth = TrueRegions(np.zeros(count, int), *measures, np.full(count, UNTOUCHED))
    causes = Causes(np.array([-1, 0]), np.zeros((2, 3), np.int64))
    regions = RegionEvidence(causes, np.zeros(1, int), truth, np.float32([10_000]), candidates, companions)
    counted = CountedEpisode(Origin(str(number), number, source=source), str(number), labels, {0: "taught"})
    return EpisodeEvidence.weighted(counted, regions, set(map(name_hash, idle)))


def insight(label, kind=CorrectionKind.MISSED, state=InsightState.ACTIVE):
    return Insight("taught", kind, label, None, "", "", state, (), 1, (), (), (), (), 0, 0, 0)
