"""Evidence: what the models saw in one episode, beside what the annotator did there.

A `label` is an index into the episode's labels, or NO_LABEL. A `cause` is a row of its `Causes`. Coordinates are pixels
of the working image. Where that is seen in tiles, "the image" is one tile; see `tiling.join_evidence`.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from insightseg_core.data.arrays import Floats
from insightseg_core.learning.table import Flags, Halves, Ints, Table

NO_LABEL = -1
SEVERAL_LABELS = -2
DRAWN = "(drawn)"
"""The class of a served region that no detector found: a VLM's box, or a region of another source."""
GUIDELINE = "(guideline)"
"""Stands among the insights of a cause where a guideline left a region out."""


def name_hash(name: str) -> int:
    """How stored arrays, which hold no text, name a detector's class or an insight. Never 0."""
    return zlib.crc32(name.encode(errors="replace")) + 1


@dataclass(frozen=True, eq=False)
class Causes(Table):
    """What lies behind a piece of evidence: a correction, a served region, a suppression, or (row 0) nothing."""

    correction: Ints
    """Its index in the episode, or -1 where nothing was edited."""
    served_under: Ints
    """Rows x 3: the hashes of the insights that had shaped what was served, padded with 0."""


@dataclass(frozen=True, eq=False)
class Features(Table):
    """What describes a detector's box, in evidence and in a new image alike."""

    class_hash: Ints
    prior: Floats
    """The log-odds that it is wanted, before any vote."""
    traits: Floats
    """Rows x 11: score, size, place and rivals; see `features._traits`."""
    context: Halves
    """Rows x the detector's classes: from 0 to 1, how closely each class keeps it company."""
    embedding: Halves
    """Rows x depth, of length 1."""


@dataclass(frozen=True, eq=False)
class Candidates(Table):
    """The detectors' boxes, with what became of each."""

    features: Features
    xyxy: Floats
    label: Ints
    ignored_for: Ints
    """The label in whose ignored area it lies, NO_LABEL or SEVERAL_LABELS."""
    area: Floats
    overlap: Floats
    """The pixels of its mask that have its label."""
    cause: Ints


@dataclass(frozen=True, eq=False)
class TrueRegions(Table):
    """The submitted regions."""

    label: Ints
    area: Floats
    side: Floats
    """The mean side of its box, as a share of the image's."""
    segmenter_iou: Floats
    """What the segmenter reaches from its box. Tried on a few; NaN for the rest."""
    crowding: Floats
    """How many regions of its label make up a clump, on average."""
    cause: Ints


@dataclass(frozen=True, eq=False)
class Companions(Table):
    """Objects that lie on a labelled one. Each has two rows: for cutting it out of the mask, and for adding it."""

    class_hash: Ints
    label: Ints
    add: Flags
    right: Floats
    changed: Floats
    """The pixels that this would change, and in `right` those that it would put right, as shares of the mask."""
    cause: Ints


@dataclass(frozen=True, eq=False)
class Overlaps(Table):
    """Submitted regions that lie on a larger one of another label."""

    part: Ints
    whole: Ints
    """The labels of the two."""
    included: Flags
    """The whole's mask covers the part. Otherwise the part is cut out of it."""
    cause: Ints


@dataclass(frozen=True, eq=False)
class Contacts(Table):
    """Groups of touching objects of one label."""

    label: Ints
    apart: Flags
    """Each was submitted as a region of its own."""
    edited: Flags
    """The annotator split or merged them."""
    cause: Ints


@dataclass(frozen=True, eq=False)
class Extents(Table):
    """The submitted regions of an image that is larger than the models' view."""

    label: Ints
    extent: Floats
    """The longer side of its box, as a share of the whole image's."""
    image_side: Ints
    """The image's longer side at full size."""
    cause: Ints


class Role(IntEnum):
    SERVED = 0
    SUBMITTED = 1
    UNJUDGED = 2  # served in an ignored area, or suppressed
    DETECTED = 3
    PART = 4  # that was added or erased


@dataclass(frozen=True, eq=False)
class Boxes(Table):
    """What was in the whole image, from which traits are measured."""

    role: Ints
    name: Ints
    """A label; for DETECTED, an index into `Inventory.classes`."""
    xyxy: Floats
    """As shares of the image's sides."""
    served_under: Ints
    """For a submitted region, the hash of the first insight that the served one there named; or 0."""


@dataclass(frozen=True, eq=False)
class Inventory(Table):
    """Its columns differ in length."""

    boxes: Boxes
    corrected: Ints
    """Corrections x 2: the row of the region that each concerns, and of its part; or -1."""
    trained: Flags
    """For each label, whether the detector was trained on it. If none was, nothing is DETECTED."""
    class_names: NDArray[np.uint8]
    """UTF-8, a line each."""

    @property
    def classes(self) -> list[str]:
        return self.class_names.tobytes().decode(errors="replace").splitlines()


@dataclass(frozen=True, eq=False)
class RegionEvidence:
    """A few kilobytes, read for every episode."""

    causes: Causes
    correction_label: Ints
    """For each of the episode's corrections."""
    truth: TrueRegions
    image_area: Floats
    candidates: Candidates | None
    companions: Companions | None
    overlaps: Overlaps | None = None
    contacts: Contacts | None = None
    extents: Extents | None = None
    inventory: Inventory | None = None
    pixels_only: Flags | None = None
    """Present if no detector and no segmenter was run, so that the lack of candidates says nothing."""


@dataclass(frozen=True, eq=False)
class PixelSamples(Table):
    cues: Halves
    """Rows x cues, which the module that samples them defines."""
    patches: NDArray[np.int8]
    """Rows x depth: the patch vector at the pixel; see `sampling.patches_at`."""
    share: Floats
    """The share of an area that the pixel stands for."""
    label: Ints
    cause: Ints


@dataclass(frozen=True, eq=False)
class EdgeSamples(PixelSamples):
    """Pixels in and around the segmenter's outlines of objects that have `label`. Shares are of the true mask."""

    inside: Flags


@dataclass(frozen=True, eq=False)
class SceneSamples(PixelSamples):
    """Pixels from all over the image, each with its own `label`. Shares are of the image."""

    near: Flags
    """Within a patch of a labelled pixel."""
    xy: Ints
    beneath: Ints
    """Where regions overlap, `label` is the smallest one's and this the next one's; elsewhere NO_LABEL."""


@dataclass(frozen=True, eq=False)
class PixelEvidence:
    """About a megabyte, read for a sample of the episodes."""

    scene: SceneSamples
    edges: EdgeSamples | None
