"""Episodes and lessons as rows, and the light records of them that a snapshot is built from."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from PIL import Image

from insightseg_core.data.arrays import Arrays, Floats, pack, unpack
from insightseg_core.data.corrections import Correction, CorrectionKind
from insightseg_core.data.episodes import Episode, Origin, Source
from insightseg_core.data.images import DETAIL_SIDE, WORKING_SIDE, Picture, decode_picture, reduced_shape, resize
from insightseg_core.data.insights import Directive, Lesson
from insightseg_core.data.masks import Mask, Window
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.work import LabelWork, count_work
from insightseg_core.errors import LimitError
from insightseg_core.memory.outcomes import Outcome, find_outcomes

ID_LENGTH = 10

# The limits on each of an episode's lists. They hold for learning and importing alike, so every export imports.
MAX_MARKS = 20_000
MAX_MASK_PIXELS = 2 * 10**9  # in the masks' boxes, at a byte each

Row = Mapping[Any, Any]


@dataclass(frozen=True, eq=False)
class Wording:
    """A sentence about one label and kind of correction. An insight's id is that of its oldest wording."""

    id: str
    lesson: str
    kind: CorrectionKind
    label: str
    previous_label: str | None
    encoder: str
    vector: Floats


@dataclass(frozen=True, eq=False)
class LessonSummary:
    id: str
    index: int
    origin: Origin
    wording: Wording
    directive: Directive
    patch_vector: Floats
    image_vector: Floats


@dataclass(frozen=True, eq=False)
class EpisodeSummary:
    """An episode without its image, masks and evidence."""

    origin: Origin
    image: str
    encoder: str
    digest: str
    held: bool
    labels: tuple[str, ...]
    regions: tuple[tuple[str, Window, int], ...]
    """The label, box and area of each that was submitted."""
    work: tuple[LabelWork, ...]
    risk: float | None
    """Of the prediction that was served."""
    outcomes: tuple[Outcome, ...]
    lessons: tuple[LessonSummary, ...]

    @property
    def edits(self) -> float:
        return sum(it.edits for it in self.work)


@dataclass(frozen=True)
class EncodedEpisode:
    """An episode encoded for storing, which is done before the memory is locked."""

    origin: Origin
    image: str
    pixels: bytes
    body: Row
    content: str
    summary: Row


def prepare(episode: Episode, pixels: bytes | None = None) -> EncodedEpisode:
    """`pixels` is the working image, if it is already encoded."""
    for regions in (episode.served.regions, episode.submitted, episode.ignored):
        check_masks(region.mask for region in regions)
    check_masks(mask for edit in episode.corrections for mask in (edit.mask, edit.previous_mask) if mask)
    image, body = episode.picture.digest, _write_body(episode)
    pixels = pixels or _write_image(episode.picture)
    return EncodedEpisode(episode.origin, image, pixels, body, _content_digest(image, body), _summarise(episode))


def check_masks(masks: Iterable[Mask]) -> None:
    """Stops at the first mask past a limit, so they may be decoded one by one."""
    pixels = 0
    for count, mask in enumerate(masks, 1):
        pixels += mask.pixels.size
        if count > MAX_MARKS or pixels > MAX_MASK_PIXELS:
            limits = f"{MAX_MARKS:,} masks whose boxes cover {MAX_MASK_PIXELS // 10**6:,} megapixels together"
            raise LimitError(f"an image's regions or corrections are past the limit of {limits}")


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def origin_columns(origin: Origin) -> dict[str, Any]:
    rest = {name: value for name, value in asdict(origin).items() if name not in ("key", "time")}
    return {"key": origin.key, "time": origin.time, "origin": rest}


def read_origin(row: Row) -> Origin:
    return Origin(row["key"], row["time"], **{**row["origin"], "source": Source(row["origin"]["source"])})


def _write_body(episode: Episode) -> dict[str, Any]:
    return {
        "name": episode.picture.name,
        "shape": list(episode.picture.shape),
        "policy": episode.policy.to_json(),
        "served": episode.served.to_json(),
        "submitted": [region.to_json() for region in episode.submitted],
        "ignored": [region.to_json() for region in episode.ignored],
        "corrections": [correction.to_json() for correction in episode.corrections],
    }


def read_episode(row: Row, body: Row, image: bytes) -> Episode:
    """An image's episodes share one stored copy, which is in detail if any of them is."""
    pixels, shape = decode_picture(image, body["name"], DETAIL_SIDE).pixels, tuple(body["served"]["shape"])
    if max(pixels.shape) > WORKING_SIDE and shape == reduced_shape(tuple(body["shape"])):
        pixels = resize(pixels, shape)
    return Episode(
        read_origin(row),
        Picture(body["name"], row["image"], tuple(body["shape"]), pixels),
        Policy.from_json(body["policy"]),
        Prediction.from_json(body["served"]),
        tuple(map(Region.from_json, body["submitted"])),
        tuple(map(Region.from_json, body["ignored"])),
        tuple(map(Correction.from_json, body["corrections"])),
    )


def _content_digest(image: str, body: Row) -> str:
    """Leaves out what teaches nothing: the file's name, regions' ids and the cost of the prediction."""
    regions = body["served"]["regions"], body["submitted"], body["ignored"]
    unnamed = [[{**region, "id": ""} for region in group] for group in regions]
    return fingerprint(image, body["policy"], unnamed, body["served"]["suppressed"], body["corrections"])


def evidence_digest(content: str, encoder: str) -> str:
    return fingerprint(content, encoder)[:32]


def _summarise(episode: Episode) -> dict[str, Any]:
    served = episode.served
    return {
        "labels": episode.policy.labels,
        "regions": [(region.label, region.mask.xyxy, region.mask.area) for region in episode.submitted],
        "work": count_work(served.shape, served.regions, episode.submitted, episode.ignored),
        "risk": served.risk,
        "outcomes": find_outcomes(episode),
    }


def looks_live(body: Row) -> bool:
    """For an episode from before that was recorded: a stand-in prediction has no ids, and no insight shaped it."""
    marks = (*body["served"]["regions"], *body["served"]["suppressed"])
    return any(mark.get("id") or mark["insights"] for mark in marks)


def _write_image(picture: Picture) -> bytes:
    """Lossless, so that vectors recomputed from it equal those of the original, under whose digest they are cached."""
    out = io.BytesIO()
    Image.fromarray(picture.pixels).save(out, "WEBP", lossless=True, method=0, quality=0)
    return out.getvalue()


def image_side(image: bytes) -> int:
    """The longer side of a stored image."""
    with Image.open(io.BytesIO(image)) as opened:
        return max(opened.size)


def write_lesson(key: str, lesson: Lesson) -> dict[str, Any]:
    """The id leaves out the sentence, so it survives a new analysis."""
    box = [round(side) for side in lesson.xyxy]
    about = {"index": lesson.index, "kind": lesson.kind, "label": lesson.label, "previous_label": lesson.previous_label}
    return {
        "id": fingerprint(key, about, box)[:24],
        "key": key,
        "about": {**about, "xyxy": box, "directive": asdict(lesson.directive)},
        "vectors": pack({"text": lesson.text_vector, "patch": lesson.patch_vector, "image": lesson.image_vector}),
        "crop": lesson.crop,
    }


def read_lesson(about: Row, vectors: Arrays, crop: bytes) -> Lesson:
    subject = CorrectionKind(about["kind"]), about["label"], about["previous_label"]
    directive, xyxy = Directive(**about["directive"]), tuple(about["xyxy"])
    return Lesson(about["index"], *subject, directive, xyxy, vectors["text"], vectors["patch"], vectors["image"], crop)


def read_record(row: Row, lesson_rows: Iterable[Row]) -> EpisodeSummary:
    origin, summary = read_origin(row), row["summary"]
    lessons = (_lesson_record(lesson, origin, row["encoder"]) for lesson in lesson_rows)
    return EpisodeSummary(
        origin,
        row["image"],
        row["encoder"],
        evidence_digest(row["content"], row["encoder"]),
        row["held"],
        tuple(summary["labels"]),
        tuple((label, tuple(xyxy), area) for label, xyxy, area in summary["regions"]),
        tuple(LabelWork(*each) for each in summary["work"]),
        summary["risk"],
        tuple((insight, fate, count) for insight, fate, count in summary["outcomes"]),
        tuple(sorted(lessons, key=lambda lesson: lesson.index)),
    )


def wording_id(about: Row) -> str:
    labels = label_key(about["label"]), label_key(about["previous_label"] or "")
    return fingerprint(about["kind"], labels, about["directive"]["text"])[:ID_LENGTH]


def write_wording(wording: Wording) -> dict[str, Any]:
    about = {name: value for name, value in vars(wording).items() if name not in ("id", "vector")}
    return {"id": wording.id, "about": about, "vector": pack({"text": wording.vector})}


def read_wording(row: Row) -> Wording:
    wording = Wording(id=row["id"], vector=unpack(row["vector"])["text"], **row["about"])
    return replace(wording, kind=CorrectionKind(wording.kind))


def _lesson_record(row: Row, origin: Origin, encoder: str) -> LessonSummary:
    about, vectors = row["about"], unpack(row["vectors"])
    subject = CorrectionKind(about["kind"]), about["label"], about["previous_label"]
    wording = Wording(wording_id(about), row["id"], *subject, encoder, vectors["text"])
    directive = Directive(**about["directive"])
    return LessonSummary(row["id"], about["index"], origin, wording, directive, vectors["patch"], vectors["image"])
