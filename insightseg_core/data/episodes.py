"""An episode: what was served, what was submitted and the corrections between them. Memory derives from these."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from enum import StrEnum

from insightseg_core.data.corrections import Correction
from insightseg_core.data.images import Picture
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.regions import KeyPoint, Prediction, Region


class Source(StrEnum):
    PERSON = "person"
    SUPERVISOR = "supervisor"


@dataclass(frozen=True)
class Origin:
    """Which annotation an episode is, and who made it."""

    key: str
    """Unique in a memory. A later episode with the same key replaces the earlier one."""
    time: float
    """When this revision was made, in seconds since 1970. It orders episodes, whenever they arrive."""
    teacher: str = ""
    source: Source = Source.PERSON
    task: str = ""
    """The task's id or the file's name, for people to read."""
    ground_truth: bool = False
    """Outranks other episodes on the same image."""
    live: bool = False
    """The annotator was shown a prediction. Otherwise, as in `learn`, that of an empty memory stands in."""
    created: float | None = None
    """When its first revision was made, if that was before `time`."""
    seconds: float | None = None
    """How long the annotator took over all its revisions, if that is known."""

    @property
    def first_time(self) -> float:
        return self.time if self.created is None else min(self.created, self.time)


@dataclass(frozen=True)
class Submission:
    """A finished annotation, as given to `Engine.learn`. Masks have the picture's full size."""

    origin: Origin
    picture: Picture
    policy: Policy
    submitted: tuple[Region, ...]
    served: Prediction | None = None
    """What the annotator started from. None stands for the prediction of an empty memory."""
    ignored: tuple[Region, ...] = ()
    """Areas that teach nothing about their label, such as COCO's crowds; or about any, if it is not the policy's."""
    points: tuple[KeyPoint, ...] = ()
    """The object at each is ignored in the same way, unless it is among the submitted regions."""


@dataclass(frozen=True)
class Episode:
    """A submission as it is stored. Masks are at working resolution, and labels are spelt as in the policy.

    The picture is in detail if it is large and its objects small. Models see an episode through `views.views_of`.
    """

    origin: Origin
    picture: Picture
    policy: Policy
    served: Prediction
    submitted: tuple[Region, ...]
    ignored: tuple[Region, ...]
    corrections: tuple[Correction, ...]


def image_key(prefix: str, picture: Picture, policy: Policy) -> str:
    """An episode's key where there is no annotation id. Answers about other labels of the image get other keys."""
    labels = "\n".join(sorted(map(label_key, policy.labels)))
    return f"{prefix}{picture.digest}:{hashlib.sha256(labels.encode()).hexdigest()[:8]}"
