"""Replaying a labelled set as an annotator would meet it: predict, score, learn, next image."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from insightseg_core.episodes import Origin, Review
from insightseg_core.evaluation.metrics import Tally, score_image
from insightseg_core.guidelines import Policy
from insightseg_core.labelled import Example, Truth
from insightseg_core.masks import Mask
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.model import Insight
from insightseg_core.pipeline import Engine
from insightseg_core.regions import Prediction, Region

Arm = Literal["none", "cls", "patch"]
"""No memory, recall by the whole image's CLS token, or recall by patch, which is what the product does."""

RECALLS: tuple[Literal["cls", "patch"], ...] = ("cls", "patch")
MEMORY_NAME = "evaluate"


@dataclass(frozen=True)
class Plan:
    shuffles: int = 3
    seed: int = 0
    refine: bool = False
    """Let the Supervisor pass over each prediction before the annotator gets it."""
    unattended: bool = False
    """The labels only score, and the Supervisor is the only teacher, as in the paper."""

    def steps(self, images: int) -> int:
        return images * (1 + len(RECALLS) * self.shuffles)


@dataclass(frozen=True)
class Step:
    """How one image went."""

    first: Tally
    final: Tally
    """After refinement; without it, the same as `first`."""
    passes: int
    packed: str
    """The first pass as JSON, which is far smaller than its masks."""

    @property
    def prediction(self) -> Prediction:
        return Prediction.from_json(json.loads(self.packed))


@dataclass(frozen=True)
class Replay:
    plan: Plan
    engine: str
    policy: Policy
    examples: Sequence[Example]
    orders: list[list[int]]
    """For each shuffle, the examples' indices in the order in which they were met."""
    steps: dict[Arm, list[list[Step]]]
    """By arm, shuffle and the example's index."""
    insights: tuple[Insight, ...]
    """What the memory held at the end of the first shuffle, with recall by patch."""
    boxes_only: bool
    """Some labels were boxes, and predictions for them were scored by their boxes."""


def replay(
    engine: Engine,
    examples: Sequence[Example],
    policy: Policy,
    plan: Plan,
    advance: Callable[[], None] = lambda: None,
) -> Replay:
    """Each image is predicted and scored before its labels reach the memory, and each run starts from an empty one."""
    generator = np.random.default_rng(plan.seed)
    orders = [generator.permutation(len(examples)).tolist() for _ in range(plan.shuffles)]
    boxes_only = False

    def run(order: Sequence[int], memory: Memory | None, recall: Literal["cls", "patch"]) -> list[Step]:
        nonlocal boxes_only
        steps = {}
        for position, index in enumerate(order):
            example = examples[index]
            picture, truth = example.load(policy)
            if plan.refine:
                refined = engine.refine(picture, policy, memory, recall=recall)
                first, served, passes = refined.first, refined.best, len(refined.issue_counts)
            else:
                first, passes = engine.predict(picture, policy, memory, recall=recall), 1
                served = first
            tally = _score(first, truth)
            final = _score(served, truth) if plan.refine else tally
            steps[index] = Step(tally, final, passes, json.dumps(first.to_json()))
            boxes_only |= any(region.box_only for region in truth.regions)
            if memory is not None and not plan.unattended:
                origin = Origin(picture.digest, position, example.teacher, task=example.name)
                engine.learn(Review(origin, picture, policy, truth.regions, served, truth.ignored), memory)
            advance()
        return [steps[index] for index in range(len(examples))]

    # With no memory the order makes no difference, so one run serves every shuffle.
    results: dict[Arm, list[list[Step]]] = {"none": [run(orders[0], None, "patch")] * plan.shuffles}
    insights: dict[Arm, tuple[Insight, ...]] = {}
    for order in orders:
        for recall in RECALLS:
            with _throwaway_memory() as memory:
                results.setdefault(recall, []).append(run(order, memory, recall))
                insights.setdefault(recall, memory.snapshot().insights)
    return Replay(plan, engine.name, policy, examples, orders, results, insights["patch"], boxes_only)


@contextmanager
def _throwaway_memory() -> Iterator[Memory]:
    with (
        tempfile.TemporaryDirectory(prefix="insightseg-") as folder,
        closing(Database.in_folder(Path(folder))) as store,
    ):
        yield Memory(store, MEMORY_NAME)


def _score(prediction: Prediction, truth: Truth) -> Tally:
    """A box says nothing about an outline, so a label that has one in this image is compared by boxes."""
    boxed = {region.label for region in truth.regions if region.box_only}

    def comparable(regions: Sequence[Region]) -> list[Region]:
        return [replace(r, mask=Mask.from_box(r.mask.shape, r.mask.xyxy)) if r.label in boxed else r for r in regions]

    return score_image(prediction.shape, comparable(truth.regions), comparable(prediction.regions), truth.ignored)
