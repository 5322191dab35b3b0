"""Turning one episode into evidence. The result depends on the episode and the models.

Memory only decides whether the part that the detectors need is worth gathering; see `detector_use.py`.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from insightseg_core.data.boxes import areas, as_box, ious, overlaps, stack
from insightseg_core.data.episodes import Episode
from insightseg_core.data.masks import Mask
from insightseg_core.data.regions import Layout, Region
from insightseg_core.data.views import views_of
from insightseg_core.learning.causes import CauseMap
from insightseg_core.learning.contacts import observe_contacts
from insightseg_core.learning.detector.companions import companions_of, observe_companion
from insightseg_core.learning.detector.edges import sample_edges
from insightseg_core.learning.evidence import (
    DRAWN,
    NO_LABEL,
    SEVERAL_LABELS,
    Candidates,
    Companions,
    PixelEvidence,
    RegionEvidence,
    TrueRegions,
    name_hash,
)
from insightseg_core.learning.features import LEAST_SCORE, describe, drawn_objects, embedded
from insightseg_core.learning.inventory import take_inventory
from insightseg_core.learning.overlaps import observe_overlaps
from insightseg_core.learning.pixels.classifier import sample_scene
from insightseg_core.learning.pixels.instances import clumps
from insightseg_core.learning.table import Flags, Ints
from insightseg_core.learning.tiling import join_evidence, observe_extents
from insightseg_core.models.objects import Objects
from insightseg_core.models.outlines import Outline
from insightseg_core.models.perception import Perception

_SAME_BOX = 0.5  # IoU
# Objects of classes that no label means are kept if they match a true box, or else from this score.
_LEAST_OTHER_SCORE, _MOST_OTHERS = 0.4, 16
_TOUCHING = 0.3  # of a box on true boxes; with less it is wrong whatever its outline
_ON_TRUTH, _OTHER_ON_TRUTH = 0.5, 0.4  # of its mask, for an object to have a label; and for one of another class
_IGNORED, _BOX_IGNORED = 0.5, 0.3  # of its mask in an ignored area; and of its box, where it was not outlined
_BOX_FILL = 0.5  # the share of its box that an object is taken to fill, where it was not outlined
_BACKGROUND_DISCOUNT = 4  # in such a box untouched pixels count so many times less, as an edit may cover few
_MOST_SEGMENTER_TRIALS = 2  # true boxes of a label
_MOST_COMPANIONS = 12


def gather_evidence(
    perception: Perception, episode: Episode, *, pixels_only: bool = False
) -> tuple[RegionEvidence, PixelEvidence]:
    causes, tiles = CauseMap(episode), []
    for view in views_of(episode):
        tiles.append(_Gatherer(perception, view.episode, causes.within(view.tile), pixels_only).gather())
    regions, pixels = join_evidence(tiles, view.episode.picture.working_shape)
    whole = replace(
        regions,
        correction_label=np.array([episode.policy.labels.index(it.label) for it in episode.corrections], np.int32),
        overlaps=observe_overlaps(episode, causes),
        contacts=observe_contacts(episode, causes),
        extents=observe_extents(episode, causes),
        inventory=take_inventory(perception, episode),
        pixels_only=np.ones(1, bool) if pixels_only else None,
    )
    return whole, pixels


class _Gatherer:
    """Gathers from one view. Labels are indexes into the episode's, and objects indexes into `self.objects`."""

    def __init__(self, perception: Perception, episode: Episode, causes: CauseMap, pixels_only: bool) -> None:
        self.perception, self.episode, self.picture = perception, episode, episode.picture
        self.labels, self.shape = episode.policy.labels, episode.picture.working_shape
        self.causes, self.trials = causes, 0 if pixels_only else _MOST_SEGMENTER_TRIALS

        meant = {name for label in self.labels for name in perception.classes_for(label)}
        # The trained detector runs for any label, since one of its classes may turn out to mean it.
        found = (
            Objects.none()
            if pixels_only
            else perception.objects(self.picture, [*meant, *perception.detector.classes[:1]])
        )
        served = () if pixels_only else episode.served.regions
        explained = ious(drawn_objects(served).xyxy, found.xyxy[found.among(meant)]).max(axis=1, initial=0) >= _SAME_BOX
        self.objects = found + drawn_objects([served[index] for index in np.flatnonzero(~explained)])
        self.meant = self.objects.among({*meant, DRAWN})

        self.true_boxes = stack(region.mask.xyxy for region in episode.submitted)
        self.outliner = perception.outliner(self.picture, self.true_boxes)
        self.regions = [self._outlined(region) for region in episode.submitted]
        self.layout = Layout(self.regions)
        self.truth, self.ignored = self._by_label(self.regions), self._by_label(episode.ignored)

    def gather(self) -> tuple[RegionEvidence, PixelEvidence]:
        objects = self.objects
        matching = ious(objects.xyxy, self.true_boxes).max(axis=1, initial=0) > _SAME_BOX
        others = ~self.meant & (objects.scores >= np.where(matching, LEAST_SCORE, _LEAST_OTHER_SCORE))
        chosen = np.union1d(
            np.flatnonzero(self.meant & (objects.scores >= LEAST_SCORE)), np.flatnonzero(others)[:_MOST_OTHERS]
        )
        outlines = self._outlines(chosen, matching)
        candidates = self._candidates(chosen, outlines) if chosen.size else None
        owners = self._owners(chosen, candidates.label, outlines) if candidates else {}
        regions = RegionEvidence(
            self.causes.table,
            np.array([self.labels.index(edit.label) for edit in self.episode.corrections], np.int32),
            self._true_regions(),
            np.array([self.shape[0] * self.shape[1]], np.float32),
            candidates,
            self._companions(owners, outlines),
        )

        rng = np.random.default_rng(name_hash(self.picture.digest))
        outlined = [(outlines[i], own, self.truth[own], self._foreign(outlines[i], own)) for i, own in owners.items()]
        edges = sample_edges(outlined, self.perception.grid(self.picture).patches, self.causes, rng)
        ignored, patches = Mask.union(self.shape, self.ignored.values()), self.perception.fine_patches(self.picture)
        labelled = [(self.labels.index(region.label), region.mask) for region in self.regions]
        return regions, PixelEvidence(sample_scene(self.picture, labelled, ignored, patches, self.causes, rng), edges)

    def _outlined(self, region: Region) -> Region:
        if not region.box_only:
            return region
        return replace(region, mask=(self.outliner.mask(region.mask.xyxy) & region.mask) or region.mask)

    def _by_label(self, regions: Sequence[Region]) -> dict[int, Mask]:
        masks = defaultdict(list)
        for region in regions:
            masks[self.labels.index(region.label)].append(region.mask)
        return {label: Mask.union(self.shape, masks[label]) for label in sorted(masks)}

    def _outlines(self, chosen: Ints, matching: Flags) -> dict[int, Outline]:
        """The segmenter's outline of each object that could be right."""
        boxes = self.objects.xyxy[chosen]
        touches = overlaps(boxes, self.true_boxes).sum(axis=1) > _TOUCHING * areas(boxes)
        needed = chosen[matching[chosen] | (touches & self.meant[chosen])]
        return dict(zip(needed.tolist(), self.outliner.outlines(self.objects.xyxy[needed]), strict=True))

    def _candidates(self, chosen: Ints, outlines: Mapping[int, Outline]) -> Candidates:
        boxes, described = self.objects.xyxy[chosen], describe(self.perception, self.picture, self.objects)
        fates = np.array([self._fate(index, outlines.get(index)) for index in chosen.tolist()])
        (label, ignored_for, cause), (area, overlap) = fates.T[:3].astype(np.int32), fates.T[3:].astype(np.float32)
        features = embedded(self.perception, self.picture, described[chosen], boxes)
        return Candidates(features, boxes, label, ignored_for, area, overlap, cause)

    def _fate(self, index: int, outline: Outline | None) -> tuple[int, int, int, float, int]:
        """An object's `label`, `ignored_for`, `cause`, `area` and `overlap`."""
        box = Mask.from_box(self.shape, as_box(self.objects.xyxy[index]))
        mask = (outline.mask() if outline else None) or box
        area = mask.area if outline else _BOX_FILL * box.area
        shared = {label: mask.overlap(truth) for label, truth in self.truth.items()} if outline else {}
        label = max(shared, key=shared.__getitem__, default=NO_LABEL)
        if shared.get(label, 0) < (_ON_TRUTH if self.meant[index] else _OTHER_ON_TRUTH) * area:
            label = NO_LABEL
        elif len(under := [own for own in shared if shared[own] > _ON_TRUTH * area]) > 1:  # a part on its whole
            regions = (region for region in self.layout.near(mask) if self.labels.index(region.label) in under)
            label = self.labels.index(max(regions, key=lambda region: region.mask.iou(mask)).label)
        least = (_IGNORED if outline else _BOX_IGNORED) * mask.area
        ignoring = [own for own, ignored in self.ignored.items() if mask.overlap(ignored) >= least]
        ignored_for = SEVERAL_LABELS if len(ignoring) > 1 else next(iter(ignoring), NO_LABEL)
        cause = self.causes.behind(mask, 1 if outline else _BACKGROUND_DISCOUNT)
        return label, ignored_for, cause, area, shared.get(label, 0)

    def _owners(self, chosen: Ints, labels: Ints, outlines: Mapping[int, Outline]) -> dict[int, int]:
        """The label of each detected object that people outlined. Of two that are the same thing, the stronger."""
        boxed = {self.labels.index(region.label) for region in self.episode.submitted if region.box_only}
        pairs = zip(chosen.tolist(), labels.tolist(), strict=True)
        found = {i: label for i, label in pairs if label not in (NO_LABEL, *boxed) and self.objects.names[i] != DRAWN}
        seen, owners = Mask.empty(self.shape), {}
        for index in sorted(found, key=lambda index: -self.objects.scores[index]):
            mask = outlines[index].mask()
            if 2 * mask.overlap(seen) < mask.area:
                seen, owners[index] = seen | mask, found[index]
        return owners

    def _foreign(self, outline: Outline, label: int) -> Mask:
        """Pixels that say nothing about this outline: ignored ones, and those of neighbours with the same label."""
        mask = outline.mask()
        same = (r.mask for r in self.layout.near(mask) if r.label == self.labels[label])
        own = max(same, key=mask.overlap, default=mask)
        others = self.truth[label].window(outline.xyxy) & ~own.window(outline.xyxy)
        neighbours = Mask.from_crop(self.shape, outline.xyxy[1], outline.xyxy[0], others)
        return neighbours | (self.ignored.get(label, Mask.empty(self.shape)) - own)

    def _companions(self, owners: Mapping[int, int], outlines: Mapping[int, Outline]) -> Companions | None:
        pairs = [(i, other) for i in owners for other in companions_of(self.objects, i).tolist() if other not in owners]
        rows = []
        for owner, other in pairs[:_MOST_COMPANIONS]:
            masks = (
                outlines[owner].mask(),
                self.outliner.mask(as_box(self.objects.xyxy[other])),
                self.truth[owners[owner]],
            )
            rows.append(observe_companion(*masks, self.objects.names[other], owners[owner], self.causes))
        return Companions.join(rows) if rows else None

    def _true_regions(self) -> TrueRegions:
        labels = [self.labels.index(region.label) for region in self.regions]
        reached = np.full(len(labels), np.nan, np.float32)
        for label in self.truth:
            for index in np.flatnonzero(np.array(labels) == label)[: self.trials]:
                reached[index] = self.outliner.mask(as_box(self.true_boxes[index])).iou(self.regions[index].mask)
        crowding = {label: labels.count(label) / len(clumps(mask)) for label, mask in self.truth.items()}
        return TrueRegions(
            label=np.array(labels, np.int32),
            area=np.array([region.mask.area for region in self.regions], np.float32),
            side=np.sqrt(areas(self.true_boxes) / (self.shape[0] * self.shape[1])),
            segmenter_iou=reached,
            crowding=np.array([crowding[label] for label in labels], np.float32),
            cause=np.array([self.causes.behind(region.mask) for region in self.regions], np.int32),
        )
