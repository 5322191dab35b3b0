"""Replaying a labelled set as an annotator would meet it: predict, score, learn, next image."""

from __future__ import annotations

import json
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from insightseg_core.data.clicking import Point
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.insights import Insight
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.scoring import ScoreSums, comparable, score_image
from insightseg_core.data.work import LabelWork, count_work
from insightseg_core.errors import InputError
from insightseg_core.evaluation.actions import Click, count_actions
from insightseg_core.formats.labelled import Example, Truth
from insightseg_core.learning.adapters.model import Adapters
from insightseg_core.memory.adapters import Basis, save_adapters
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.recall import RecallMode
from insightseg_core.pipeline import Engine

Arm = Literal["none", "cls", "patch"]
"""No memory, recall by the whole image's CLS token, or recall by patch, which is what the product does."""

RECALLS: tuple[RecallMode, ...] = ("cls", "patch")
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

    Adapters are trained once for each order, halfway through, and serve both kinds of recall.
    Each step runs inside `guard(name)`. If that swallows an error, the image is left out of every arm's figures.
    """
    generator = np.random.default_rng(plan.seed)
    orders = [generator.permutation(len(examples)).tolist() for _ in range(plan.shuffles)]
    usable = set(range(len(examples)))

    trained: dict[tuple[int, ...], Adapters] = {}

    def run(order: Sequence[int], memory: Memory | None, recall: RecallMode) -> dict[int, Step]:
        steps = {}
        for position, index in enumerate(order):
            if memory and position == len(order) // 2:
                if tuple(order) not in trained:
                    engine.adapt(memory)
                    trained[tuple(order)] = memory.snapshot().adapters
                save_adapters(memory.database, memory.name, Basis.fixed(memory.snapshot()), trained[tuple(order)])
            if index in usable:
                with guard(examples[index].name):
                    steps[index] = _step(engine, examples[index], policy, plan, memory, recall)
            advance()
        usable.intersection_update(steps)
        if len(usable) < 2:
            raise InputError("a replay needs at least two usable images: one to learn from, and one to predict")
        return steps

    # With no memory the order makes no difference, so one run serves every shuffle.
    runs: dict[Arm, list[dict[int, Step]]] = {"none": [run(orders[0], None, "patch")] * plan.shuffles}
    insights: dict[Arm, tuple[Insight, ...]] = {}
    for order in orders:
        for recall in RECALLS:
            with _throwaway_memory() as memory:
                runs.setdefault(recall, []).append(run(order, memory, recall))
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


def _step(
    engine: Engine, example: Example, policy: Policy, plan: Plan, memory: Memory | None, recall: RecallMode
) -> Step:
    picture, truth = example.load(policy)
    if plan.refine:
        refined = engine.refine(picture, policy, memory, recall=recall)
        first, final, passes = refined.first, refined.best, len(refined.issue_counts)
    else:
        first = final = engine.predict(picture, policy, memory, recall=recall)
        passes = 1

    def click(label: str, points: Sequence[Point]) -> Mask:
        return engine.segment(picture, points=points, label=label, policy=policy, memory=memory)

    first_sums = _score(first, truth, click)
    final_sums = _score(final, truth, click) if plan.refine else first_sums
    if memory and not plan.unattended and (asked := truth.asked(policy)):
        # A person's episode outranks the Supervisor's on its image, so it must hold all that the first pass got wrong.
        origin = Origin(picture.digest, time.time(), example.teacher, task=example.name)
        engine.learn(
            Submission(origin, picture, asked, truth.regions, first, truth.under(asked).ignored, truth.points), memory
        )
    boxed = any(region.box_only for region in truth.regions)
    work = count_work(first.shape, first.regions, truth.regions, _unjudged(first, truth))
    by_clicks = 0 if memory else count_actions(click, comparable(truth.regions, ())[0], ())
    return Step(first_sums, final_sums, passes, boxed, json.dumps(first.to_json()), work, by_clicks)


@contextmanager
def _throwaway_memory() -> Iterator[Memory]:
    with (
        tempfile.TemporaryDirectory(prefix="insightseg-") as folder,
        closing(Database.in_folder(Path(folder))) as store,
    ):
        yield Memory(store, MEMORY_NAME)


def _score(prediction: Prediction, truth: Truth, click: Click) -> ScoreSums:
    sides = *comparable(truth.regions, prediction.regions), _unjudged(prediction, truth)
    sums = score_image(prediction.shape, *sides)
    return sums._replace(objects=len(truth.regions), actions=count_actions(click, *sides))


def _unjudged(prediction: Prediction, truth: Truth) -> tuple[Region, ...]:
    """What lies under a bare key point, or has a label that was not on offer, is neither right nor wrong."""
    bare = [point for point in truth.points if not any(point.lies_on(region.mask) for region in truth.regions)]
    unjudged = (
        r for r in prediction.regions if label_key(r.label) in truth.unasked or any(p.lies_on(r.mask) for p in bare)
    )
    return (*truth.ignored, *unjudged)
