"""Objects that a team cuts out of a label's masks or adds to them, such as a bag that a person carries."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays
from insightseg_core.data.boxes import areas, overlaps
from insightseg_core.data.masks import Mask
from insightseg_core.learning.causes import Witness, code, count_causes
from insightseg_core.learning.samples import join, section
from insightseg_core.learning.vote import take
from insightseg_core.models.objects import ASKED, Objects

LEAST_SCORE = 0.15
_LATEST = 24  # sightings that decide, so that a changed habit wins
_AGREEMENT = 0.7
_DOUBT = 0.08  # counts against every rule, so that one small sighting makes none


def companions_of(objects: Objects, owner: int) -> NDArray[np.intp]:
    """Objects of other classes that lie largely on this one and are not much larger."""
    area = areas(objects.xyxy)
    shared = overlaps(objects.xyxy[owner : owner + 1], objects.xyxy)[0]
    other = np.array([name != objects.names[owner] and not name.startswith(ASKED) for name in objects.names])
    return np.flatnonzero(other & (objects.scores >= LEAST_SCORE) & (shared > 0.3 * area) & (area < 1.5 * area[owner]))


def sight(owner: Mask, companion: Mask, name: str, label: int, truth: Mask, causes: NDArray[np.int32]) -> Arrays:
    """Two rows: what cutting the companion would change (`add` false), and what adding it would."""
    pieces = companion & owner, companion - owner
    right = [(pieces[0] - truth).area, (pieces[1] & truth).area]
    return {
        "kind": np.full(2, code(name), np.int64),
        "label": np.full(2, label, np.int32),
        "add": np.array([False, True]),
        "right": np.array(right, np.float32) / max(owner.area, 1),
        "changed": np.array([piece.area for piece in pieces], np.float32) / max(owner.area, 1),
        "cause": np.array([count_causes(causes, piece).argmax() for piece in pieces], np.int32),
    }


def fit_companions(witnesses: Sequence[Witness], label: str) -> Arrays:
    """The `kind` of each companion to cut or `add`, and the `insight` that says so."""
    parts = []
    for witness in witnesses:
        if rows := section(witness.regions, "companion_"):
            rows = {**rows, "weight": witness.weight[rows["cause"]], "insight": witness.insight[rows["cause"]]}
            parts.append(take(rows, (rows["label"] == witness.position(label)) & (rows["changed"] > 0.003)))
    rules = []
    if rows := join(parts):
        for kind, add in sorted(set(zip(rows["kind"].tolist(), rows["add"].tolist(), strict=True))):
            own = take(rows, np.flatnonzero((rows["kind"] == kind) & (rows["add"] == add))[-_LATEST:])
            agrees = own["right"] / own["changed"]
            edits = own["insight"][(agrees > 0.5) & (own["insight"] > 0) & (own["weight"] > 0)]
            say = own["weight"] * np.sqrt(own["changed"])
            if edits.size and say @ agrees > _AGREEMENT * (say.sum() + _DOUBT):
                rules.append((kind, add, edits[-1]))
    return dict(zip(("kind", "add", "insight"), np.array(rules, np.int64).reshape(-1, 3).T, strict=True))
