"""The loop in three calls, for scripts and notebooks."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_data_path

from insightseg_core.corrections import Correction
from insightseg_core.episodes import Origin, Review
from insightseg_core.guidelines import Policy
from insightseg_core.images import Picture, read_picture
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.model import Insight
from insightseg_core.perception.perception import Perception
from insightseg_core.pipeline import Engine
from insightseg_core.regions import Prediction, Region


@dataclass(frozen=True)
class Labeller:
    """One set of labels and one memory. Build it from its parts to choose other models or another database."""

    engine: Engine
    memory: Memory
    policy: Policy

    @classmethod
    def open(
        cls, labels: Iterable[str], guidelines: str = "", *, memory: str = "default", home: Path | str | None = None
    ) -> Labeller:
        """The default models, and a memory in `home`, which defaults to the folder that the commands use."""
        folder = Path(home or os.environ.get("INSIGHTSEG_HOME") or user_data_path("insightseg"))
        policy = Policy.of(labels, guidelines)
        return cls(Engine(Perception.load(folder)), Memory(Database.in_folder(folder), memory), policy)

    def predict(self, image: Picture | Path | str) -> Prediction:
        return self.engine.predict(_picture(image), self.policy, self.memory)

    def learn(
        self, image: Picture | Path | str, regions: Iterable[Region], served: Prediction | None = None
    ) -> tuple[Correction, ...]:
        """Teach that `regions` are right for the image, in place of any earlier answer, and return what was wrong.

        `served` is the prediction that was corrected. Without it, that of an empty memory stands in.
        """
        picture = _picture(image)
        origin = Origin(f"image:{picture.digest}", time.time(), task=picture.name)
        episode = self.engine.learn(Review(origin, picture, self.policy, tuple(regions), served), self.memory)
        return episode.corrections if episode else ()

    def insights(self) -> tuple[Insight, ...]:
        return self.memory.snapshot().insights


def _picture(image: Picture | Path | str) -> Picture:
    return image if isinstance(image, Picture) else read_picture(image)
