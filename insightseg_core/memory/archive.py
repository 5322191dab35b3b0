"""The file that moves a memory between machines: a zip of JSON, pictures and safetensors.

Members are read by name into memory and checked. Nothing is extracted, unpickled or run.
Evidence cannot be checked without the models, so it is kept only from a file that the user trusts, and there only
where an episode's checksum shows it undamaged.
"""

from __future__ import annotations

import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field, FiniteFloat, ValidationError
from safetensors import SafetensorError

from insightseg_core.data.arrays import Floats, unpack
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.episodes import Episode, Source
from insightseg_core.data.images import DETAIL_SIDE
from insightseg_core.data.insights import Directive
from insightseg_core.data.masks import Mask
from insightseg_core.data.policy import Rule
from insightseg_core.data.regions import Usage
from insightseg_core.errors import InputError, LimitError
from insightseg_core.memory import records
from insightseg_core.memory.controls import Controls, Override
from insightseg_core.memory.model import EvidencePart, Learned
from insightseg_core.memory.records import EncodedEpisode
from insightseg_core.models.catalogue import image_version, text_version

FORMAT = 1
MANIFEST = "insightseg-memory.json"
CHECKSUM = "sha256"  # of the members before it in its episode's folder
MAX_MEMBER_BYTES = 64 * 2**20  # of one that is compressed
MAX_EXPANSION = 20  # an export is not compressed; this leaves room for one that was zipped again
_UNCHECKED = " unchecked"
_MAX_TIME = 253_402_300_799  # the end of the year 9999

_Name = Annotated[str, Field(pattern=r"^[^\x00]*$", max_length=25_000)]
_Time = Annotated[float, Field(ge=0, le=_MAX_TIME)]
_Amount = Annotated[FiniteFloat, Field(ge=0)]
_Side = Annotated[int, Field(ge=1, le=2**31)]
_Kind = Literal["missed", "false", "relabelled", "part_added", "part_erased", "split", "merged"]
_Box = tuple[FiniteFloat, FiniteFloat, FiniteFloat, FiniteFloat]


class _Subject(BaseModel):
    kind: _Kind
    label: str
    previous_label: str | None


class _WordingAbout(_Subject):
    lesson: str
    encoder: str


class _Wording(BaseModel):
    id: _Name
    time: _Time
    image: _Name
    about: _WordingAbout


class Manifest(BaseModel):
    name: str
    episodes: int = Field(ge=0)
    controls: Controls
    overrides: list[Override]
    tombstones: list[_Name]
    purged: list[_Name]
    wordings: list[_Wording]


class _Lesson(_Subject):
    index: int = Field(ge=0)
    xyxy: _Box
    directive: Directive


class _Origin(BaseModel):
    teacher: str
    source: Source
    task: str
    ground_truth: bool
    live: bool | None = None
    created: _Time | None = None
    seconds: _Amount | None = None


class _Marked(BaseModel, strict=True):
    """The fields that regions, suppressions and corrections share."""

    label: str
    note: str = ""
    insights: list[_Name]


class _Region(_Marked):
    score: FiniteFloat
    id: str
    box_only: bool


class _Correction(_Marked):
    previous_label: str | None


class _Suppressed(_Marked):
    xyxy: list[FiniteFloat] = Field(min_length=4, max_length=4)
    rule: str = ""


class _Served(BaseModel):
    regions: list[_Region]
    suppressed: list[_Suppressed] = Field(max_length=records.MAX_MARKS)
    score: FiniteFloat
    usage: Usage
    risk: Annotated[_Amount, Field(strict=True)] | None = None


class _Policy(BaseModel):
    labels: list[str]
    rules: list[Rule]


class _Body(BaseModel):
    name: str
    shape: tuple[_Side, _Side]
    policy: _Policy
    served: _Served
    submitted: list[_Region]
    ignored: list[_Region]
    corrections: list[_Correction]


class _Episode(BaseModel):
    key: _Name
    time: _Time
    origin: _Origin
    image: _Name
    encoder: _Name
    analysed: bool
    held: bool
    body: _Body
    lessons: list[_Lesson]
    evidence: list[EvidencePart] = Field(max_length=2)


class Archive:
    """An export, open for reading. Within `open_archive`, any fault in it is an InputError."""

    def __init__(self, members: zipfile.ZipFile, size: int) -> None:
        self._members = members
        self._allowance = MAX_EXPANSION * size + MAX_MEMBER_BYTES
        self._checksum = hashlib.sha256()
        self._sizes: dict[tuple[str, str], int] = {}  # of each version's text, patch and image vectors
        data = json.loads(self._read(MANIFEST))
        if data["format"] != FORMAT:
            raise InputError(f"it has format {data['format']!r:.20}, and this InsightSeg reads {FORMAT}; upgrade it")
        self.manifest = Manifest.model_validate(data)

    def wordings(self) -> Iterator[dict[str, Any]]:
        for number, wording in enumerate(self.manifest.wordings):
            vector = self._read(f"wordings/{number}.safetensors")
            self.check_vector(wording.about.encoder, "text", unpack(vector)["text"])
            yield {**wording.model_dump(), "vector": vector}

    def episodes(self, *, recompute: bool = False) -> Iterator[tuple[EncodedEpisode, Learned, bool]]:
        """Each with whether it was held by a pause.

        One that was altered comes without evidence and under an encoder that no engine has, so it gets recomputed.
        """
        for number in range(self.manifest.episodes):
            folder, self._checksum = f"episodes/{number}", hashlib.sha256()
            data = json.loads(self._read(f"{folder}/episode.json"))
            about = _Episode.model_validate(data)
            if about.origin.live is None:
                about.origin.live = records.looks_live(data["body"])
            shape, pixels = _check_masks(data["body"]), self._read(f"{folder}/image.webp")
            episode = records.read_episode(about.model_dump(), data["body"], pixels)
            if episode.picture.working_shape != shape:
                raise ValueError(f"the image in {folder} does not have its masks' size")
            _check_labels(episode, folder)
            lessons, unchecked = [], f"{about.encoder.removesuffix(_UNCHECKED)}{_UNCHECKED}"
            for position, lesson in enumerate(about.lessons):
                vectors = unpack(self._read(f"{folder}/{position}.safetensors"))
                for name in ("text", "patch", "image"):
                    self.check_vector(about.encoder, name, vectors[name])
                    self.check_vector(unchecked, name, vectors[name])
                about_what = [(it.kind, it.label, it.previous_label) for it in episode.corrections[lesson.index :][:1]]
                if about_what != [(lesson.kind, lesson.label, lesson.previous_label)]:
                    raise ValueError(f"a lesson in {folder} has no correction")
                lessons.append(
                    records.read_lesson(lesson.model_dump(), vectors, self._read(f"{folder}/{position}.jpg"))
                )
            evidence = {part: unpack(self._read(f"{folder}/{part}.safetensors")) for part in about.evidence}
            learned = Learned(about.encoder, tuple(lessons), evidence, about.analysed)
            if self._checksum.hexdigest().encode() != self._read(f"{folder}/{CHECKSUM}") or recompute:
                learned = replace(learned, encoder=unchecked, evidence={})
            yield records.prepare(episode, pixels), learned, about.held

    def check_vector(self, encoder: str, name: str, vector: Floats) -> None:
        version = text_version(encoder) if name == "text" else image_version(encoder)
        size = self._sizes.setdefault((version, name), vector.size)
        if vector.shape != (size,) or vector.dtype.kind != "f" or not np.isfinite(vector).all():
            raise ValueError(f"a {name} vector does not fit its encoder")

    def _read(self, name: str) -> bytes:
        member = self._members.getinfo(name)
        self._allowance -= member.file_size
        if member.file_size > max(MAX_MEMBER_BYTES, member.compress_size) or self._allowance < 0:
            raise LimitError(
                f"{name} is past the limit of {MAX_MEMBER_BYTES >> 20} MiB a member, "
                f"or of {MAX_EXPANSION} times the file's size in all"
            )
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # others inflate with no bound
            raise ValueError(f"{name} has an unsupported compression")
        with self._members.open(member) as file:
            data = file.read(member.file_size)
        self._checksum.update(data)
        return data


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(path) as members:
            yield Archive(members, path.stat().st_size)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from error
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise InputError(f"{path} is a damaged export of a memory: {where}: {problem['msg']}") from error
    except (
        zipfile.BadZipFile,
        zlib.error,
        SafetensorError,
        ArithmeticError,
        AttributeError,
        EOFError,
        LookupError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise InputError(f"{path} is not a whole export of a memory: {error!s:.200}") from error


def _check_labels(episode: Episode, folder: str) -> None:
    """What recomputing an episode takes for granted."""
    drawn, edits = (*episode.served.regions, *episode.submitted), episode.corrections
    marks = [(it.label, it.mask) for it in (*drawn, *episode.ignored)] + [(it.label, it.mask) for it in edits]
    if not all(mask and label in episode.policy.labels for label, mask in marks):
        raise ValueError(f"a region in {folder} is empty, or has a label that its episode lacks")
    if any((it.kind is CorrectionKind.RELABELLED) != (it.previous_label in episode.policy.labels) for it in edits):
        raise ValueError(f"a correction in {folder} has a previous label that does not fit it")
    if {it.label for it in edits if it.kind in (CorrectionKind.PART_ADDED, CorrectionKind.PART_ERASED)} - {
        it.label for it in drawn
    }:
        raise ValueError(f"a part in {folder} belongs to no region")


def _check_masks(body: dict[str, Any]) -> tuple[int, ...]:
    """Gives the working shape, having made sure that the masks have it and fit in memory."""
    shape = tuple(body["served"]["shape"])

    def masks(marked: list[dict[str, Any]]) -> Iterator[Mask]:
        for rle in (each[name] for each in marked for name in ("mask", "previous_mask") if each.get(name)):
            if tuple(rle["size"]) != shape or max(shape) > DETAIL_SIDE:
                raise ValueError("a mask does not have its image's size")
            yield Mask.from_rle(rle)

    for marked in (body["served"]["regions"], body["submitted"], body["ignored"], body["corrections"]):
        records.check_masks(masks(marked))
    return shape
