"""Teaching from image files, which have no annotation id: an answer replaces earlier ones for the same labels only."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from insightseg_core.data.episodes import Episode, Submission, image_key
from insightseg_core.data.images import Picture
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.submissions import check_submission, narrowed
from insightseg_core.memory.memory import Memory
from insightseg_core.pipeline import Engine

KEY_PREFIX = "image:"


def earlier_answers(memory: Memory, picture: Picture, policy: Policy) -> list[tuple[Episode, list[str]]]:
    """The image's episodes that share a label with the policy, each with those of its labels that the policy lacks."""
    controls = memory.controls()
    asked = set(map(label_key, controls.present_names(policy.labels, time.time())))
    found = []
    for episode in filter(None, map(memory.episode, memory.keys_of_image(picture.digest, KEY_PREFIX))):
        labels = episode.policy.labels
        names = zip(labels, controls.present_names(labels, episode.origin.time), strict=True)
        if len(others := [label for label, name in names if label_key(name) not in asked]) < len(labels):
            found.append((episode, others))
    return found


def teach(engine: Engine, memory: Memory, submission: Submission) -> Episode | None:
    """Learn a submission, under a key that is chosen here. None if its image was purged."""
    check_submission(submission)
    picture, origin = submission.picture, submission.origin
    earlier = earlier_answers(memory, picture, submission.policy)
    replaced = [episode.origin.key for episode, others in earlier if not others]
    for episode, others in earlier:
        later = math.nextafter(episode.origin.time, math.inf)
        origin = replace(origin, time=max(origin.time, math.nextafter(later, math.inf)))  # whatever its date says
        origin = replace(origin, created=min(origin.first_time, episode.origin.first_time))
        if others:
            engine.store(replace(narrowed(episode, others), origin=replace(episode.origin, time=later)), memory)
    key, taken = image_key(KEY_PREFIX, picture, submission.policy), memory.keys_of_image(picture.digest, KEY_PREFIX)
    while key in taken:
        key += "+"
    learned = engine.learn(replace(submission, origin=replace(origin, key=next(iter(replaced), key))), memory)
    for surplus in replaced[1:]:
        memory.retract(surplus, tombstone=False)
    return learned
