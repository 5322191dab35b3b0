"""Replaying a labelled set as an annotator would meet it: predict, score, learn, next image."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np

from insightseg_core.data.clicking import Point
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.images import Picture
from insightseg_core.data.insights import Insight
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.scoring import ScoreSums, comparable, score_image
from insightseg_core.data.work import LabelWork, count_work
from insightseg_core.errors import InputError
from insightseg_core.evaluation.actions import clicks_for, count_actions
from insightseg_core.formats.labelled import Example, Truth
from insightseg_core.learning.adapters.model import Adapters
from insightseg_core.memory.adapters import Basis, save_adapters
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.model import Snapshot
from insightseg_core.memory.recall import RecallMode
from insightseg_core.pipeline import Engine

Arm = Literal["none", "cls", "patch"]
"""No memory, recall by the whole image's CLS token, or recall by patch, which is what the product does."""

RECALLS: tuple[RecallMode, ...] = ("cls", "patch")
MEMORY_NAME = "evaluate"

_ORDERS_OF_A_DEAL = 4  # each deal costs two fits of the adapters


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

    first: ScoreSums
    final: ScoreSums
    """After refinement; without it, the same as `first`."""
    passes: int
    boxed: bool
    """Some labels were boxes, and predictions for them were scored by their boxes."""
    packed: str
    """The first pass as JSON, which is far smaller than its masks."""
    work: tuple[LabelWork, ...]
    """What the first pass left to do, by label."""
    by_clicks: float
    """The actions with no prediction and the plain segmenter. Counted only where there is no memory."""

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


def replay(
    engine: Engine,
    examples: Sequence[Example],
    policy: Policy,
    plan: Plan,
    advance: Callable[[], None] = lambda: None,
    guard: Callable[[str], AbstractContextManager[object]] = nullcontext,
) -> Replay:
    """Each image is predicted and scored before its labels reach the memory, and each run starts from an empty one.

    Adapters are trained halfway through, once for all orders that have the same first half.
    Each step runs inside `guard(name)`. If that swallows an error, the image is left out of every arm's figures.
    """
    orders, usable = _orders(len(examples), plan), set(range(len(examples)))
    annotator = _Annotator(engine, policy, plan)
    trained: dict[frozenset[int], Adapters] = {}

    def run(order: Sequence[int], memory: Memory | None, recalls: Sequence[RecallMode]) -> list[dict[int, Step]]:
        steps, half = {}, len(order) // 2
        for position, index in enumerate(order):
            if memory and position == half:
                if (seen := frozenset(order[:half])) not in trained:
                    engine.adapt(memory)
                    trained[seen] = memory.snapshot().adapters
                save_adapters(memory.database, memory.name, Basis.fixed(memory.snapshot()), trained[seen])
            if index in usable:
                with guard(examples[index].name):
                    steps[index] = annotator.meet(examples[index], memory, recalls)
            for _ in recalls:
                advance()
        usable.intersection_update(steps)
        if len(usable) < 2:
            raise InputError("a replay needs at least two usable images: one to learn from, and one to predict")
        return [{index: own[arm] for index, own in steps.items()} for arm in range(len(recalls))]

    # With no memory the order makes no difference, so one run serves every shuffle.
    runs: dict[Arm, list[dict[int, Step]]] = {"none": run(orders[0], None, ["patch"]) * plan.shuffles}
    insights: dict[Arm, tuple[Insight, ...]] = {}
    # What a VLM is reminded of decides what is learned next, so there each kind of recall has a memory of its own.
    together = [(it,) for it in RECALLS] if engine.reads_sentences or plan.refine else [RECALLS]
    for order, recalls in product(orders, together):
        with _throwaway_memory() as memory:
            for recall, steps in zip(recalls, run(order, memory, recalls), strict=True):
                runs.setdefault(recall, []).append(steps)
                insights.setdefault(recall, memory.snapshot().insights)

    kept = {index: place for place, index in enumerate(sorted(usable))}
    return Replay(
        plan,
        engine.name,
        policy,
        [examples[index] for index in kept],
        [[kept[index] for index in order if index in kept] for order in orders],
        {arm: [[steps[index] for index in kept] for steps in own] for arm, own in runs.items()},
        insights["patch"],
    )


def _orders(count: int, plan: Plan) -> list[list[int]]:
    """The images are dealt into halves, which come first by turns, each time in a new order."""
    generator, dealt, orders = np.random.default_rng(plan.seed), np.arange(count), []
    for shuffle in range(plan.shuffles):
        dealt = dealt[::-1] if shuffle % _ORDERS_OF_A_DEAL else generator.permutation(count)
        orders.append(np.concatenate([generator.permutation(it) for it in np.split(dealt, [count // 2])]).tolist())
    return orders


class _Annotator:
    """Scores each first pass, clicks on what it lacks, and submits the true labels."""

    def __init__(self, engine: Engine, policy: Policy, plan: Plan) -> None:
        self._engine, self._policy, self._plan = engine, policy, plan
        self._clicks: dict[tuple[object, ...], int] = {}

    def meet(self, example: Example, memory: Memory | None, recalls: Sequence[RecallMode]) -> list[Step]:
        """A step for each kind of recall. The first pass of the last one is the one that is corrected."""
        picture, truth = example.load(self._policy)
        passes = [self._passes(picture, memory, recall) for recall in recalls]
        clicks = partial(self._clicks_needed, picture, memory, memory.snapshot() if memory else None)
        boxed, steps = any(region.box_only for region in truth.regions), []
        by_clicks = 0 if memory else count_actions(clicks, comparable(truth.regions, ())[0], ())
        for first, final, count in passes:
            sums = _score(first, truth, clicks)
            work = count_work(first.shape, first.regions, truth.regions, _unjudged(first, truth))
            final_sums = sums if final is first else _score(final, truth, clicks)
            steps.append(Step(sums, final_sums, count, boxed, json.dumps(first.to_json()), work, by_clicks))
        if memory and not self._plan.unattended and (asked := truth.asked(self._policy)):
            # A person's episode outranks the Supervisor's on its image, so it must hold all that was served wrong.
            origin, ignored = (
                Origin(picture.digest, time.time(), example.teacher, task=example.name),
                truth.under(asked).ignored,
            )
            self._engine.learn(Submission(origin, picture, asked, truth.regions, first, ignored, truth.points), memory)
        return steps

    def _passes(
        self, picture: Picture, memory: Memory | None, recall: RecallMode
    ) -> tuple[Prediction, Prediction, int]:
        """The first, the best, and how many there were."""
        if self._plan.refine:
            refined = self._engine.refine(picture, self._policy, memory, recall=recall)
            return refined.first, refined.best, len(refined.issue_counts)
        first = self._engine.predict(picture, self._policy, memory, recall=recall)
        return first, first, 1

    def _clicks_needed(self, picture: Picture, memory: Memory | None, snapshot: Snapshot | None, true: Region) -> int:
        """Counted once for all rounds in which the tool is the same. Memory changes it by adapters and by tiles."""

        def click(label: str, points: Sequence[Point]) -> Mask:
            return self._engine.segment(picture, points=points, label=label, policy=self._policy, memory=memory)

        tool = (snapshot.digest if picture.file else snapshot.adapters_id) if snapshot else ""
        if (key := (picture.digest, true.label, true.mask.xyxy, true.mask.area, tool)) not in self._clicks:
            self._clicks[key] = clicks_for(click, true)
        return self._clicks[key]


@contextmanager
def _throwaway_memory() -> Iterator[Memory]:
    with (
        tempfile.TemporaryDirectory(prefix="insightseg-") as folder,
        closing(Database.in_folder(Path(folder))) as store,
    ):
        yield Memory(store, MEMORY_NAME)


def _score(prediction: Prediction, truth: Truth, clicks: Callable[[Region], int]) -> ScoreSums:
    sides = *comparable(truth.regions, prediction.regions), _unjudged(prediction, truth)
    sums = score_image(prediction.shape, *sides)
    return sums._replace(objects=len(truth.regions), actions=count_actions(clicks, *sides))


def _unjudged(prediction: Prediction, truth: Truth) -> tuple[Region, ...]:
    """What lies under a bare key point, or has a label that was not on offer, is neither right nor wrong."""
    bare = [point for point in truth.points if not any(point.lies_on(region.mask) for region in truth.regions)]
    unjudged = (
        r for r in prediction.regions if label_key(r.label) in truth.unasked or any(p.lies_on(r.mask) for p in bare)
    )
    return (*truth.ignored, *unjudged)
