"""An audit: each image is judged by what was learned from the folds that it is not in."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from insightseg_core.data.images import Picture
from insightseg_core.data.policy import Policy
from insightseg_core.errors import InputError
from insightseg_core.evaluation.audit.findings import Finding, Place
from insightseg_core.evaluation.audit.folds import FOLDS, MOST_TEACHERS, choose_teachers, deal_folds
from insightseg_core.evaluation.audit.observing import Observation, Observer
from insightseg_core.evaluation.audit.pixels import PixelModel, PixelSamples, sample_pixels
from insightseg_core.evaluation.audit.ranking import rank
from insightseg_core.evaluation.audit.scenes import Mark, Scene, scenes_of
from insightseg_core.formats.labelled import Example, Truth
from insightseg_core.models.perception import Perception

LEAST_IMAGES = 3
"""With regions that people drew or checked. Of two that disagree, nothing says which is wrong."""

_DECOY_SOURCES, _MOST_DECOY_RATE = 500, 2.0  # regions in all; and times that one region is used
_SEED = 0

_Result = TypeVar("_Result")


class _Entry(NamedTuple):
    digest: str
    labels: frozenset[str]
    regions: int


@dataclass(frozen=True)
class Audit:
    """It keeps nothing but the models' features, in their cache. The same labels give the same findings."""

    perception: Perception
    examples: Sequence[Example]
    policy: Policy
    advance: Callable[[], None] = lambda: None
    """Called up to `steps` times."""
    guard: Callable[[str], AbstractContextManager[object]] = nullcontext
    """Surrounds the work on each image, by its name. If it swallows an error, the audit goes on without the image."""

    @staticmethod
    def steps(images: int) -> int:
        return images + min(images, MOST_TEACHERS) + FOLDS + images

    def run(self, unreviewed: Collection[int] = ()) -> list[Finding]:
        """Every region, and the places where an object may be missing, worst first.

        The examples whose indexes are in `unreviewed` are judged, and teach nothing.
        """
        rng = np.random.default_rng(_SEED)
        entries = self._for_each(range(len(self.examples)), _entry)
        reviewed = {entry.digest: index for index, entry in entries.items() if index not in unreviewed}
        labels_of = {digest: entries[index].labels for digest, index in reviewed.items()}
        _check_enough(sum(map(bool, labels_of.values())))
        folds = deal_folds(labels_of, rng)

        teachers = [reviewed[digest] for digest in sorted(choose_teachers(labels_of, rng))]
        samples = self._for_each(teachers, partial(self._sample, rng))
        _check_enough(sum(bool(entries[index].labels) for index in samples))
        models = self._fit_folds([(folds[entries[index].digest], own) for index, own in samples.items()], rng)
        usable = sorted(entries.keys() - (set(teachers) - samples.keys()), key=lambda index: entries[index].digest)
        del samples

        rate = min(_DECOY_SOURCES / sum(entries[index].regions for index in reviewed.values()), _MOST_DECOY_RATE)

        def observe(index: int, picture: Picture, truth: Truth) -> list[Observation]:
            fold, found = folds.get(picture.digest, 0), list[Observation]()
            for scene in scenes_of(picture, truth, self.policy.labels):
                patches = self.perception.fine_patches(scene.tile.picture)
                maps = models[fold].maps(scene, patches)
                observer = Observer(scene, maps, patches, index, fold, index not in unreviewed)
                found += observer.observe(partial(self._place, index, picture, truth, scene), rate, rng)
            return found

        return rank([it for own in self._for_each(usable, observe).values() for it in own], self.policy.labels)

    def _for_each(self, indexes: Iterable[int], work: Callable[[int, Picture, Truth], _Result]) -> dict[int, _Result]:
        """Images are decoded anew each time, so that a set of any size fits in memory."""
        results = {}
        for index in indexes:
            with self.guard(self.examples[index].name):
                results[index] = work(index, *self.examples[index].load(self.policy))
            self.advance()
        return results

    def _sample(self, rng: np.random.Generator, _: int, picture: Picture, truth: Truth) -> list[PixelSamples]:
        scenes = list(scenes_of(picture, truth, self.policy.labels))
        return [sample_pixels(it, self.perception.fine_patches(it.tile.picture), rng, 1 / len(scenes)) for it in scenes]

    def _fit_folds(
        self, samples: Sequence[tuple[int, list[PixelSamples]]], rng: np.random.Generator
    ) -> list[PixelModel]:
        models = []
        for held in range(FOLDS):
            rest = [own for fold, own in samples if fold != held]
            models.append(PixelModel.fit([it for own in rest for it in own], len(rest), rng))
            self.advance()
        return models

    def _place(self, index: int, picture: Picture, truth: Truth, scene: Scene, mark: Mark) -> Place:
        label = self.policy.labels[mark.label]
        if mark.index is None:
            mask = scene.tile.place(mark.mask)
            return Place(index, picture.digest, label, None, mask.resized(picture.shape).xyxy, mask.to_rle())
        region = truth.regions[mark.index]
        rle = region.mask.resized(scene.tile.whole.working_shape).to_rle()
        return Place(index, picture.digest, label, region.id or str(mark.index + 1), region.mask.xyxy, rle)


def _entry(_: int, picture: Picture, truth: Truth) -> _Entry:
    return _Entry(picture.digest, frozenset(region.label for region in truth.regions), len(truth.regions))


def _check_enough(images: int) -> None:
    if images < LEAST_IMAGES:
        raise InputError(
            f"an audit judges each image by the others, and needs {LEAST_IMAGES} different ones with regions that "
            f"people drew or checked; there {'is' if images == 1 else 'are'} {images}"
        )
