"""The loop in three calls, for scripts and notebooks."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from insightseg_core.data.corrections import Correction
from insightseg_core.data.episodes import Origin, Submission
from insightseg_core.data.images import Picture, read_picture
from insightseg_core.data.insights import Insight
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.guidelines.reading import parse_policy
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.pipeline import Engine
from insightseg_core.settings import EngineSettings
from insightseg_core.teaching import earlier_answers, teach


@dataclass(frozen=True)
class Labeller:
    """One set of labels and one memory. Build it from its parts to choose other models or another database."""

    engine: Engine
    memory: Memory
    policy: Policy
    _made_due: set[str] = field(default_factory=set, init=False, repr=False, compare=False)

    @classmethod
    def open(
        cls, labels: Iterable[str], guidelines: str = "", *, memory: str = "default", home: Path | str | None = None
    ) -> Labeller:
        """The local Worker, with the models and the database that the commands use, or with the one in `home`."""
        policy, settings = parse_policy(labels, guidelines), EngineSettings.load(home=home)
        database = Database.in_folder(settings.home) if home else settings.open_database()
        return cls(Engine(settings.perception()), Memory(database, memory), policy)

    def predict(self, image: Picture | Path | str) -> Prediction:
        """Trains adapters first if they are due, unless the last lesson has only just made them so."""
        self.engine.update(self.memory)
        if self._made_due:
            self._made_due.clear()
        else:
            self.engine.adapt(self.memory)
        return self.engine.predict(_picture(image), self.policy, self.memory)

    def learn(
        self, image: Picture | Path | str, regions: Iterable[Region], served: Prediction | None = None
    ) -> tuple[Correction, ...]:
        """Teach that `regions` are right for the image, and return what was wrong.

        This replaces any earlier answer for the same labels; what the image taught about other labels stays.
        `served` is the prediction that was corrected. Without it, that of an empty memory stands in. An image that was
        taught before keeps its first: a later one owes its merits to the very lesson that is being replaced.
        """
        picture, was_due = _picture(image), self.memory.view().adapters_due
        for earlier, _ in earlier_answers(self.memory, picture, self.policy):
            served = earlier.served if set(earlier.policy.labels) >= set(self.policy.labels) else None
        submission = Submission(
            Origin("", time.time(), task=picture.name), picture, self.policy, tuple(regions), served
        )
        episode = teach(self.engine, self.memory, submission)
        self._made_due.clear()
        if not was_due:
            self._made_due.add(picture.digest)
        return episode.corrections if episode else ()

    def insights(self) -> tuple[Insight, ...]:
        return self.memory.snapshot().insights


def _picture(image: Picture | Path | str) -> Picture:
    return image if isinstance(image, Picture) else read_picture(image)
