"""Turning one episode into evidence. The result depends on the episode and the models, never on the memory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Arrays
from insightseg_core.data.boxes import areas, as_box, ious, overlaps, stack
from insightseg_core.data.episodes import Episode
from insightseg_core.data.masks import Mask, Window
from insightseg_core.data.regions import Layout, Region
from insightseg_core.learning.causes import code, count_causes, paint_causes
from insightseg_core.learning.companions import companions_of, sight
from insightseg_core.learning.edges import sample_edges
from insightseg_core.learning.instances import clumps
from insightseg_core.learning.proposals import sample_scene
from insightseg_core.learning.samples import join, prefixed
from insightseg_core.learning.traits import LEAST_SCORE, describe
from insightseg_core.learning.vote import SEVERAL
from insightseg_core.memory.model import EvidencePart
from insightseg_core.models.objects import Objects
from insightseg_core.models.perception import Outline, Perception
from insightseg_core.models.segmenter import window_around

DRAWN = "(drawn)"
"""The class of a served region that no detector found: a VLM's box, or a proposal."""

_DRAWN_SCORE = 0.9
_MOST_STRANGERS = 16  # objects of classes that no label is known to mean
_MOST_TRIALS = 2  # true boxes of a label on which SAM is tried
_MOST_COMPANIONS = 12


def drawn_objects(regions: Sequence[Region]) -> Objects:
    scores = np.full(len(regions), _DRAWN_SCORE, np.float32)
    return Objects(stack(region.mask.xyxy for region in regions), (DRAWN,) * len(regions), scores)


def all_objects(perception: Perception, episode: Episode) -> Objects:
    """What both detectors find. The first always runs: one of its classes may turn out to mean a label."""
    classes = [name for label in episode.policy.labels for name in perception.classes_for(label)]
    return perception.objects(episode.picture, [*classes, *perception.detector.classes[:1]])


def gather_evidence(perception: Perception, episode: Episode) -> Mapping[EvidencePart, Arrays]:
    return _Gatherer(perception, episode).gather()


class _Gatherer:
    def __init__(self, perception: Perception, episode: Episode) -> None:
        self.perception, self.picture, self.labels = perception, episode.picture, episode.policy.labels
        self.shape = episode.picture.working_shape
        self.causes, self.cause_table = paint_causes(episode)
        self.meant = {name for label in self.labels for name in perception.classes_for(label)}

        found = all_objects(perception, episode)
        served = drawn_objects(episode.served.regions)
        unexplained = ious(served.xyxy, found.xyxy[found.among(self.meant)]).max(axis=1, initial=0) < 0.5
        self.objects = found + drawn_objects([episode.served.regions[i] for i in np.flatnonzero(unexplained)])

        self.true_boxes = stack(region.mask.xyxy for region in episode.submitted)
        self.window: Window | None = window_around(self.true_boxes, self.shape) if episode.submitted else None
        self.regions = [self._outlined(region) for region in episode.submitted]
        self.layout = Layout(self.regions)
        self.truth, self.skip = self._by_label(self.regions), self._by_label(episode.ignored)
        self.boxed = {self.labels.index(region.label) for region in episode.submitted if region.box_only}

    def gather(self) -> Mapping[EvidencePart, Arrays]:
        objects, rng = self.objects, np.random.default_rng(code(self.picture.digest))
        known = objects.among({*self.meant, DRAWN})
        matching = ious(objects.xyxy, self.true_boxes).max(axis=1, initial=0) > 0.5
        strangers = np.flatnonzero(~known & (objects.scores >= np.where(matching, LEAST_SCORE, 0.4)))[:_MOST_STRANGERS]
        chosen = np.sort(np.concatenate([np.flatnonzero(known & (objects.scores >= LEAST_SCORE)), strangers]))
        outlines = self._outlines(chosen, known, matching)
        verdicts = [self._verdict(index, outlines.get(index), bool(known[index])) for index in chosen.tolist()]
        regions = {**self.cause_table, **self._summary()}
        if verdicts:
            regions |= {**describe(self.perception, self.picture, objects, chosen), **join(verdicts)}
            regions["xyxy"] = objects.xyxy[chosen]

        owners = {index: int(v["label"][0]) for index, v in zip(chosen.tolist(), verdicts, strict=True)}
        owners = {i: label for i, label in owners.items() if label >= 0 and label not in self.boxed}
        owners = self._distinct({i: label for i, label in owners.items() if objects.names[i] != DRAWN}, outlines)
        regions |= prefixed(self._companions(owners, outlines), "companion_")

        patches = self.perception.grid(self.picture)["patches"].astype(np.float32)
        pairs = [
            (outlines[i], label, self.truth[label], self._foreign(outlines[i], label)) for i, label in owners.items()
        ]
        skip = Mask.union(self.shape, self.skip.values())
        pixels = prefixed(sample_edges(pairs, patches, self.causes, rng), "edge_")
        pixels |= prefixed(
            sample_scene(self.picture, self.truth, skip, self.perception.fine_patches(self.picture), self.causes, rng),
            "scene_",
        )
        return {"regions": regions, "pixels": pixels}

    def _outlined(self, region: Region) -> Region:
        if not region.box_only:
            return region
        (outline,) = self.perception.outlines(self.picture, stack([region.mask.xyxy]), self.window)
        return replace(region, mask=(outline.mask() & region.mask) or region.mask)

    def _by_label(self, regions: Sequence[Region]) -> dict[int, Mask]:
        masks = defaultdict(list)
        for region in regions:
            masks[self.labels.index(region.label)].append(region.mask)
        return {label: Mask.union(self.shape, masks[label]) for label in sorted(masks)}

    def _outlines(
        self, chosen: NDArray[np.intp], known: NDArray[np.bool_], matching: NDArray[np.bool_]
    ) -> dict[int, Outline]:
        """SAM's outline of each object that could be right. The others are wrong whatever their outline."""
        boxes = self.objects.xyxy[chosen]
        touches = overlaps(boxes, self.true_boxes).sum(axis=1) > 0.3 * areas(boxes)
        needed = chosen[matching[chosen] | (touches & known[chosen])]
        outlines = self.perception.outlines(self.picture, self.objects.xyxy[needed], self.window)
        return dict(zip(needed.tolist(), outlines, strict=True))

    def _verdict(self, index: int, outline: Outline | None, known: bool) -> Arrays:
        """The label that an object turned out to have, or -1; and one for which it lies in an ignored area."""
        box = Mask.from_box(self.shape, as_box(self.objects.xyxy[index]))
        mask = (outline.mask() if outline else None) or box
        area = mask.area if outline else box.area / 2
        hits = {label: mask.overlap(truth) for label, truth in self.truth.items()} if outline else {}
        label = max(hits, key=hits.__getitem__, default=-1)
        if label >= 0 and hits[label] < (0.5 if known else 0.4) * area:
            label = -1
        skipped = [i for i, skip in self.skip.items() if mask.overlap(skip) >= (0.5 if outline else 0.3) * mask.area]
        # An edit of the whole object is its cause, even where it covers less of it than untouched pixels do.
        counts = count_causes(self.causes, mask)
        counts[0] //= 1 if outline else 4
        return {
            "label": np.array([label], np.int32),
            "ignored_for": np.array([SEVERAL if len(skipped) > 1 else next(iter(skipped), -1)], np.int32),
            "area": np.array([area], np.float32),
            "hit": np.array([hits.get(label, 0)], np.float32),
            "cause": np.array([counts.argmax()], np.int32),
        }

    def _distinct(self, owners: dict[int, int], outlines: Mapping[int, Outline]) -> dict[int, int]:
        """Leave out the weaker of two objects that are the same thing."""
        seen, distinct = Mask.empty(self.shape), {}
        for index in sorted(owners, key=lambda index: -self.objects.scores[index]):
            mask = outlines[index].mask()
            if 2 * mask.overlap(seen) < mask.area:
                seen, distinct[index] = seen | mask, owners[index]
        return distinct

    def _foreign(self, outline: Outline, label: int) -> Mask:
        """Pixels that say nothing about this outline: ignored ones, and those of neighbours with the same label."""
        mask = outline.mask()
        same = (r.mask for r in self.layout.near(mask) if r.label == self.labels[label])
        own = max(same, key=mask.overlap, default=mask)
        others = self.truth[label].window(outline.window) & ~own.window(outline.window)
        neighbours = Mask.from_crop(self.shape, outline.window[1], outline.window[0], others)
        return neighbours | (self.skip.get(label, Mask.empty(self.shape)) - own)

    def _companions(self, owners: Mapping[int, int], outlines: Mapping[int, Outline]) -> Arrays:
        pairs = [(i, other) for i in owners for other in companions_of(self.objects, i).tolist() if other not in owners]
        sightings = []
        for owner, other in pairs[:_MOST_COMPANIONS]:
            (outline,) = self.perception.outlines(self.picture, self.objects.xyxy[[other]], self.window)
            label, name = owners[owner], self.objects.names[other]
            sightings.append(sight(outlines[owner].mask(), outline.mask(), name, label, self.truth[label], self.causes))
        return join(sightings)

    def _summary(self) -> Arrays:
        """One row a true region: its label, its size, for a few the IoU that SAM reaches from its box, and how many
        regions of its label make up a clump on average.
        """
        labels = [self.labels.index(region.label) for region in self.regions]
        reached = np.full(len(labels), np.nan, np.float32)
        for label in self.truth:
            for index in np.flatnonzero(np.array(labels) == label)[:_MOST_TRIALS]:
                (outline,) = self.perception.outlines(self.picture, self.true_boxes[[index]], self.window)
                reached[index] = outline.mask().iou(self.regions[index].mask)
        crowding = {label: labels.count(label) / len(clumps(mask)) for label, mask in self.truth.items()}
        return {
            "true_label": np.array(labels, np.int32),
            "true_area": np.array([region.mask.area for region in self.regions], np.float32),
            "true_side": np.sqrt(areas(self.true_boxes) / (self.shape[0] * self.shape[1])),
            "true_reached": reached,
            "true_crowding": np.array([crowding[label] for label in labels], np.float32),
            "image_area": np.array([self.shape[0] * self.shape[1]], np.float32),
        }
