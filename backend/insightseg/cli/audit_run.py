"""One run of `audit`: read the labels, judge them, print the findings, and put them on a page."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from insightseg.batch.audit_files import subject_of_files
from insightseg.batch.audit_project import subject_of_project
from insightseg.batch.auditing import Subject, as_row, find_mistakes, print_worst
from insightseg.batch.running import Failures, check_writable, replacing
from insightseg.label_studio.settings import LabelStudioSettings
from insightseg.service.audits import MOST_FINDINGS, AuditStore, SavedAudit, SavedFinding
from insightseg.service.catalogue import memory_names
from insightseg.service.overview import memory_of
from insightseg.settings import Settings
from insightseg.terminal import err, plain
from insightseg.web.pages.audit import standalone_page
from insightseg.web.pages.rendering import address
from insightseg_core.data.masks import Mask
from insightseg_core.errors import InputError
from insightseg_core.evaluation.audit.findings import Finding
from insightseg_core.evaluation.audit.pictures import close_up
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory


@contextmanager
def audit_command(memory: str | None, page: Path | None, top: int | None) -> Iterator[AuditCommand]:
    """`top` is the length of the table, or None for JSON."""
    if page:
        check_writable(page)
    settings, failures = Settings.load(), Failures()
    with closing(settings.open_database()) as database:
        if memory is not None and memory not in memory_names(database):
            raise InputError(f"there is no memory {memory!r}; `insightseg memories` lists them")
        yield AuditCommand(settings, database, memory, page, top, failures)
    failures.exit_if_any()


class AuditCommand:
    def __init__(
        self,
        settings: Settings,
        database: Database,
        memory: str | None,
        page: Path | None,
        top: int | None,
        failures: Failures,
    ) -> None:
        self._settings, self._database, self._failures = settings, database, failures
        self._named, self._page, self._top = memory, page, top
        self._start = time.time()

    def on_files(self, images: Path, annotations: Path, labels: str | None, *, complete: bool) -> None:
        subject = subject_of_files(images, annotations, labels, self._failures, complete=complete)
        self._run(subject, Memory(self._database, self._named or "default"))

    def on_project(self, number: int) -> None:
        studio = LabelStudioSettings.load()
        project = studio.require_client().project(number)
        own = memory_of(self._database, project.uid)
        name, controls = self._named or own, Memory(self._database, own).controls() if own else Controls()
        memory = Memory(self._database, name) if name else None
        is_purged = memory.is_purged if memory else lambda _: False
        with TemporaryDirectory(prefix="insightseg-audit-") as folder:
            self._run(subject_of_project(studio, project, controls, Path(folder), is_purged, self._failures), memory)

    def _run(self, subject: Subject, memory: Memory | None) -> None:
        findings = find_mistakes(self._settings.perception(), subject, self._failures)
        rows = [as_row(finding, subject) for finding in findings]
        if self._top is None:
            sys.stdout.write("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n")
        else:
            print_worst(rows, self._top)
        if self._page:
            with replacing(self._page) as file:
                file.write(standalone_page(self._saved(subject, findings, None), _pictures(subject, findings)))
            err.print(plain(f"Wrote {self._page}."))
        if memory and memory.name in memory_names(self._database):
            AuditStore(self._settings.home, memory.name).save(self._saved(subject, findings, memory))
            err.print(f"The server shows the findings with pictures at {address(memory.name)}/audit.")
        elif not self._page:
            err.print("For a page with pictures, add --out audit.html.")

    def _saved(self, subject: Subject, findings: Sequence[Finding], memory: Memory | None) -> SavedAudit:
        kept = []
        for rank, finding in enumerate(findings[:MOST_FINDINGS], 1):
            place = finding.place
            if memory and memory.is_purged(place.digest):
                continue
            row = as_row(finding, subject) | {"rank": rank, "digest": place.digest, "rle": place.rle}
            row["location"] = _location(subject, place.example)
            row["learned"] = bool(memory and memory.keys_of_image(place.digest, ""))
            printable = {name: plain(value) if isinstance(value, str) else value for name, value in row.items()}
            kept.append(SavedFinding.model_validate(printable))
        regions = sum(finding.place.region_id is not None for finding in findings)
        return SavedAudit(title=plain(subject.title), time=self._start, regions=regions, findings=kept)


def _location(subject: Subject, example: int) -> str:
    if task := subject.tasks.get(example):
        return task.image_url
    source = subject.examples[example].source
    return str(source.absolute()) if isinstance(source, Path) else ""


def _pictures(subject: Subject, findings: Sequence[Finding]) -> dict[int, bytes]:
    """By rank. Each image is decoded once."""
    ranked = sorted(enumerate(findings[:MOST_FINDINGS], 1), key=lambda pair: pair[1].place.example)
    jpegs: dict[int, bytes] = {}
    for example, own in groupby(ranked, key=lambda pair: pair[1].place.example):
        picture, _ = subject.examples[example].load(subject.policy)
        jpegs |= {rank: close_up(picture, Mask.from_rle(finding.place.rle)) for rank, finding in own}
    return jpegs
