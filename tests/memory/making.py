"""Small episodes with made-up vectors, so that a test decides which lessons and images are alike."""

import hashlib
from dataclasses import dataclass

import numpy as np

from insightseg_core.data.arrays import unit
from insightseg_core.data.corrections import CorrectionKind, find_corrections
from insightseg_core.data.episodes import Episode, Origin
from insightseg_core.data.images import Picture, encode_jpeg
from insightseg_core.data.insights import Directive, Lesson
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Policy
from insightseg_core.data.regions import Prediction, Region, Suppression
from insightseg_core.learning.evidence import Causes, PixelEvidence, RegionEvidence, SceneSamples, TrueRegions
from insightseg_core.learning.storage import write_evidence
from insightseg_core.memory.model import Learned

SHAPE = (48, 96)
LEFT, RIGHT = (4, 4, 36, 44), (56, 4, 92, 44)
RIDERS = "Leave out a person who rides"
POSTERS = "Leave out a person on a poster"


def vector(text):
    """Texts that are equal up to a comma get vectors of cosine 0.99; others are unrelated."""
    gist, whole = (
        np.random.default_rng(list(hashlib.sha256(ascii(t).encode()).digest())) for t in (text.split(",")[0], text)
    )
    return unit(gist.normal(size=64) + 0.1 * whole.normal(size=64))


def picture(name):
    digest = hashlib.sha256(ascii(name).encode())
    pixels = np.kron(np.frombuffer(digest.digest()[:24], np.uint8).reshape(2, 4, 3), np.ones((24, 24, 1), np.uint8))
    return Picture(name, digest.hexdigest(), (480, 960), pixels)


def region(label="person", box=LEFT, **more):
    return Region(label, Mask.from_box(SHAPE, box), **more)


@dataclass
class Made:
    episode: Episode
    learned: Learned

    def into(self, memory):
        return memory.save(self.episode, self.learned)


def make(
    key,
    time,
    served=(),
    submitted=(),
    *,
    says=RIDERS,
    suppressed=(),
    image=None,
    looks=None,
    labels=("person", "car"),
    encoder="test",
    analysed=True,
    rule="",
    teacher="ann",
    task=None,
    **origin,
):
    """Every lesson `says` the same. `image` names the picture and `looks` the corrected object."""
    shown = picture(image or key)
    corrections = tuple(find_corrections(SHAPE, served, submitted))
    episode = Episode(
        Origin(key, time, teacher, task=task or shown.name, **origin),
        shown,
        Policy(labels),
        Prediction(SHAPE, tuple(served), tuple(suppressed)),
        tuple(submitted),
        (),
        corrections,
    )
    lessons = tuple(
        Lesson(
            index,
            edit.kind,
            edit.label,
            edit.previous_label,
            Directive(says, rule, edit.note),
            edit.mask.xyxy,
            vector(says),
            vector(f"patches of {looks or key}"),
            vector(f"image {shown.name}"),
            encode_jpeg(shown.crop(edit.mask.xyxy)),
        )
        for index, edit in enumerate(corrections)
        if edit.kind is not CorrectionKind.BOUNDARY
    )
    none, one = np.zeros(0, np.float32), np.zeros(1, np.int32)
    regions = RegionEvidence(
        Causes(one - 1, one[:, None]), one[:0], TrueRegions(*[none] * 5, one[:0]), none, None, None
    )
    pixels = PixelEvidence(SceneSamples(vector(key)[None], shown.pixels[:1, 0], *[one] * 6), None)
    evidence = {"regions": write_evidence(regions), "pixels": write_evidence(pixels)}
    return Made(episode, Learned(encoder, lessons, evidence, analysed))


def deleted(key, time, says=RIDERS, label="person", note="", **more):
    return make(key, time, [region(label, note=note)], [], says=says, **more)


def added(key, time, says="Label a person in the distance", **more):
    return make(key, time, [], [region()], says=says, **more)


def redrawn(key, time, insight, **more):
    """The annotator drew what the insight had suppressed."""
    return added(key, time, "Label a person who rides", suppressed=[Suppression("person", LEFT, (insight,))], **more)


def unseen(key, time, insight, **more):
    return make(key, time, suppressed=[Suppression("person", LEFT, (insight,))], **more)


def teach(memory, *made):
    for each in made:
        assert each.into(memory)
    return memory.snapshot().insights


def insight(memory, name):
    snapshot = memory.snapshot()
    return next(each for each in snapshot.insights if each.id == snapshot.aliases[name])


def view(memory):
    """All that a snapshot holds, in a form that compares by value."""
    snapshot = memory.snapshot()
    insights = [
        {**vars(each), "anchors": [(a.lesson, a.patch_vector.tolist(), memory.crop(a.lesson)) for a in each.anchors]}
        for each in snapshot.insights
    ]
    evidence = [
        {name: array.tolist() for name, array in write_evidence(read(each)).items()}
        for each in snapshot.episodes
        for read in (snapshot.regions, snapshot.pixels)
    ]
    return snapshot.digest, insights, snapshot.episodes, dict(snapshot.aliases), evidence
