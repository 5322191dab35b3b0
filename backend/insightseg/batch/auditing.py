"""Running an audit from the command line, and printing what it found."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from rich.table import Table
from threadpoolctl import threadpool_limits

from insightseg.batch.running import Failures
from insightseg.terminal import out, plain, progress
from insightseg.wording import count
from insightseg_core.data.policy import Policy
from insightseg_core.evaluation.audit.findings import Finding
from insightseg_core.evaluation.audit.run import Audit
from insightseg_core.formats.labelled import Example
from insightseg_core.models.perception import Perception

_SCORE_DIGITS = 6


@dataclass(frozen=True)
class TaskLink:
    id: int
    url: str
    """Opens the task in Label Studio."""
    image_url: str
    """As in the task's data; empty for a data URL, which is the image itself."""


@dataclass(frozen=True)
class Subject:
    """The finished labels to audit. Images are told apart by their index in `examples`."""

    title: str
    policy: Policy
    examples: Sequence[Example]
    tasks: Mapping[int, TaskLink] = field(default_factory=dict)
    unreviewed: Collection[int] = ()
    """Judged, and not learned from: accepted unseen, or perhaps not labelled yet."""
    numeric_ids: Mapping[str, int] = field(default_factory=dict)
    """The ids that a COCO file gives as numbers."""


def find_mistakes(perception: Perception, subject: Subject, failures: Failures) -> list[Finding]:
    # The fits are small, and BLAS threads that spin between them would take the cores from the models.
    with threadpool_limits(1, "blas"), progress() as bar:
        task = bar.add_task("Auditing", total=Audit.steps(len(subject.examples)))
        audit = Audit(perception, subject.examples, subject.policy, partial(bar.advance, task), failures.guard)
        return audit.run(subject.unreviewed)


def as_row(finding: Finding, subject: Subject) -> dict[str, Any]:
    """An entry of `--json`. Fields that do not apply are absent."""
    place, task = finding.place, subject.tasks.get(finding.place.example)
    left, top, right, bottom = place.xyxy
    row = {
        "image": subject.examples[place.example].name,
        "kind": finding.kind.value,
        "annotation_id": place.region_id and subject.numeric_ids.get(place.region_id, place.region_id),
        "label": place.label,
        "suggested_label": finding.suggested_label,
        "bbox": [left, top, right - left, bottom - top],
        "score": round(finding.score, _SCORE_DIGITS),
        "task_id": task and task.id,
        "task_url": task and task.url,
    }
    return {name: value for name, value in row.items() if value is not None}


def print_worst(rows: Sequence[Mapping[str, Any]], top: int) -> None:
    in_tasks = any("task_id" in row for row in rows)
    table = Table(box=None)
    for heading in ("Score", "Mistake", "Label", "Image", "Task" if in_tasks else "Annotation", "At x, y"):
        table.add_column(heading, overflow="fold")
    for row in rows[:top]:
        left, upper, width, height = row["bbox"]
        label = row["label"] + (f", looks like {row['suggested_label']}" if "suggested_label" in row else "")
        where = row.get("task_id" if in_tasks else "annotation_id", "")
        cells = f"{row['score']:.2f}", row["kind"], label, row["image"], where
        table.add_row(*map(plain, cells), f"{left + width // 2}, {upper + height // 2}")
    out.print(table)
    found = Counter("annotation_id" in row for row in rows)
    out.print(
        f"The worst {min(top, len(rows)):,} of {count(found[True], 'region')} and "
        f"{count(found[False], 'place')} where an object may have been missed. --json lists them all."
    )
