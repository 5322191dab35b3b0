"""Trained adapters, what each is used for, and what they were trained on. Nothing here needs torch."""

from __future__ import annotations

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from insightseg_core.data.arrays import Arrays, Floats
from insightseg_core.data.clicking import ANY_LABEL
from insightseg_core.data.policy import label_key
from insightseg_core.learning.storage import cacheable
from insightseg_core.models.outlines import LearnedPrompt

REVISION = 2
"""Of the networks and of what `Adapters` holds. Raising it trains every memory's anew."""

_LABELS_TO_GENERALISE = 3

Division = Literal["density", "cores", "none"]


@cacheable
@dataclass(frozen=True)
class Use:
    """What the adapters do for one label. Each is on only where held-out episodes showed it to be better."""

    clicks: bool = False
    boxes: bool = False
    """The learned prompt answers the smart tool's clicks, and its boxes."""
    click_lean: float = 0.0
    box_lean: float = 0.0
    """The log-odds that are added to each answer on the first pass's region there, and taken off elsewhere."""
    redraw: bool = False
    """The learned prompt outlines what the first pass finds."""
    from_middle: bool = False
    """It does so from a click in the middle of a classifier's region, and not from its box, which may be far off."""
    head: float = 0.0
    """The head's share beside the pixel classifier. Above 0, the two replace any other source."""
    small: bool = False
    """With the head, regions are kept that are much smaller than most of the team's."""
    division: Division = "density"
    """With the head, how touching objects are told apart: as without it, by its cores, or not at all."""
    closer_look: bool = True
    """The pixel classifier gets its finer patches, which take twice as long as all the rest. A head may do without."""


@cacheable
@dataclass(frozen=True, eq=False)
class Head:
    labels: tuple[str, ...]
    """In the order of its outputs."""
    weights: Arrays
    linear_labels: tuple[str, ...]
    linear_coef: Floats
    """The pixel classifier as it was when the head was trained. What it has learned since counts in full."""
    newest: float
    """The time of the last episode that it was trained on."""
    to_finer: Floats
    """For doing without the closer look; see `finer_patches.py`."""

    def index_of(self, label: str) -> int:
        return [*map(label_key, self.labels)].index(label_key(label))

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(b"".join(self.weights[name].tobytes() for name in sorted(self.weights))).hexdigest()


@cacheable
@dataclass(frozen=True, eq=False)
class Adapters:
    """With no arguments, none."""

    uses: Mapping[str, Use] = field(default_factory=dict)
    tokens: Mapping[str, Floats] = field(default_factory=dict)
    projection: Floats | None = None
    """With `tokens`, the parts of each label's `LearnedPrompt`."""
    head: Head | None = None

    def use(self, label: str) -> Use:
        return self._uses.get(label_key(label), Use())

    def prompt(self, label: str) -> LearnedPrompt | None:
        return self._prompts.get(label_key(label))

    def knows(self, labels: Collection[str]) -> bool:
        """Whether the prompt for ANY_LABEL suits a project. With few labels it has learned those, and no others."""
        asked, trained = set(map(label_key, labels)), self._prompts.keys() - {ANY_LABEL}
        general = len(trained) >= _LABELS_TO_GENERALISE and 2 * len(trained) > len(asked)
        return trained == asked or (trained < asked and general)

    def redrawing(self, label: str) -> LearnedPrompt | None:
        return self.prompt(label) if self.use(label).redraw else None

    @cached_property
    def _uses(self) -> dict[str, Use]:
        return {label_key(label): use for label, use in self.uses.items()}

    @cached_property
    def _prompts(self) -> dict[str, LearnedPrompt]:
        if self.projection is None:
            return {}
        return {label_key(label): LearnedPrompt(own, self.projection) for label, own in self.tokens.items()}
