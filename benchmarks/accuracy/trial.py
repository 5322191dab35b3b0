"""One data set, with throwaway memories to teach and its test images to score."""

import random
import subprocess
import sys
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import fmean

from benchmarks.speed.rig import ImageSet
from insightseg.batch.dataset import read_dataset
from insightseg.batch.running import Failures
from insightseg_core.data.clicking import Point
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.images import Picture
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.scoring import score_image, summarise
from insightseg_core.data.work import review
from insightseg_core.evaluation.actions import ious_by_click
from insightseg_core.formats.labelled import Truth
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.pipeline import Engine

Labelled = tuple[Picture, Truth]

_MOST_OBJECTS = 120  # that are clicked on


class Trial:
    def __init__(self, images: ImageSet, engine: Engine, database: Database) -> None:
        self.images, self.engine, self._database = images, engine, database
        teach, test = (
            read_dataset(images.folder / part, images.folder / f"{part}.json", Failures(), complete=True)
            for part in ("teach", "test")
        )
        self.policy = teach.policy(None, images.guidelines)
        self.teach, self.test = ([example.load(self.policy) for example in part.examples] for part in (teach, test))

    def new_memory(self) -> Memory:
        return Memory(self._database, uuid.uuid4().hex)

    def learn(self, memory: Memory, labelled: Sequence[Labelled], *, live: bool = False) -> Memory:
        """As `learn` does; or, if `live`, as an annotator who corrects what the memory so far serves."""
        for position, (picture, truth) in enumerate(labelled, len(memory.origins())):
            served = self.engine.predict(picture, self.policy, memory) if live else None
            origin = Origin(str(position), position)
            self.engine.learn(Submission(origin, picture, self.policy, truth.regions, served, truth.ignored), memory)
        return memory

    def adapted(self, memory: Memory) -> Memory:
        self.engine.adapt(memory)
        return memory

    def clicks(self, memory: Memory | None, predictions: Sequence[Prediction]) -> tuple[float, float]:
        """On a sample of the test objects: the IoU after one click in percent, and the actions that each takes."""
        reviews = [review(t.regions, p.regions, t.ignored) for (_, t), p in zip(self.test, predictions, strict=True)]
        missed = {id(region) for regions, _ in reviews for region in regions}
        objects = [(picture, region) for picture, truth in self.test for region in truth.regions]
        first, clicks = [], []
        for index in sorted(random.Random(0).sample(range(len(objects)), min(len(objects), _MOST_OBJECTS))):
            picture, region = objects[index]
            ious = ious_by_click(partial(self._click, memory, picture), region)
            first.append(next(ious))
            clicks.append(1 + len(list(ious)) if id(region) in missed else 0)
        return 100 * fmean(first), fmean(clicks) + sum(deletions for _, deletions in reviews) / len(objects)

    def _click(self, memory: Memory | None, picture: Picture, label: str, points: Sequence[Point]) -> Mask:
        return self.engine.segment(picture, points=points, label=label, policy=self.policy, memory=memory)

    def predict(self, memory: Memory | None, labelled: Sequence[Labelled] = ()) -> list[Prediction]:
        return [self.engine.predict(picture, self.policy, memory) for picture, _ in labelled or self.test]

    def score(self, predicted: Sequence[Sequence[Region]], labelled: Sequence[Labelled] = ()) -> dict[str, float]:
        pairs = zip(labelled or self.test, predicted, strict=True)
        return summarise(score_image(p.shape, truth.regions, regions, truth.ignored) for (p, truth), regions in pairs)

    def figures(self, memory: Memory | None, labelled: Sequence[Labelled] = ()) -> dict[str, float]:
        return self.score([prediction.regions for prediction in self.predict(memory, labelled)], labelled)

    def peer(self, script: Path, out: Path) -> dict[str, float]:
        """The peer keeps no state, so its answers are kept in `out` for later runs."""
        test = self.images.folder / "test"
        if not out.exists():
            command = [sys.executable, script, test, ",".join(self.policy.labels), out]
            subprocess.run(command, check=True, capture_output=True)
        answers = (example.load(self.policy) for example in read_dataset(test, out, Failures(), complete=True).examples)
        regions = {picture.digest: answer.regions for picture, answer in answers}
        return self.score([regions[picture.digest] for picture, _ in self.test])
