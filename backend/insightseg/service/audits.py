"""Each memory's latest audit, kept as a file beside the database. It holds outlines, and never a pixel of an image."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel, ConfigDict, ValidationError

from insightseg_core.data.atomic import drafting
from insightseg_core.errors import InsightSegError
from insightseg_core.evaluation.audit.findings import Mistake

MOST_FINDINGS = 200
"""Are kept of an audit, and shown on its page."""


class AuditStoreError(InsightSegError):
    """A saved audit cannot be read or written."""


class SavedFinding(BaseModel):
    """A row of `audit --json`, and what it takes to draw its picture."""

    model_config = ConfigDict(frozen=True)

    image: str
    kind: Mistake
    annotation_id: int | str | None = None
    label: str
    suggested_label: str | None = None
    score: float
    task_id: int | None = None
    task_url: str | None = None

    rank: int
    digest: str
    rle: dict[str, Any]
    location: str
    """The image's file, or for a task its address."""
    learned: bool
    """Whether the memory held the image when it was audited."""


class SavedAudit(BaseModel):
    model_config = ConfigDict(frozen=True)

    title: str
    time: float
    """When the labels were read."""
    regions: int
    findings: list[SavedFinding]


class AuditStore:
    def __init__(self, home: Path, memory: str) -> None:
        self._path = home / "audits" / f"{hashlib.sha256(memory.encode()).hexdigest()[:24]}.json"

    def read(self) -> SavedAudit | None:
        """None also for a file that is damaged or of another version: the audit can be run again."""
        try:
            return SavedAudit.model_validate_json(self._path.read_bytes())
        except (FileNotFoundError, ValidationError):
            return None
        except OSError as error:
            raise AuditStoreError(f"cannot read {self._path}: {error.strerror}") from error

    def save(self, audit: SavedAudit) -> None:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with self._lock():
                self._write(audit)
        except OSError as error:
            raise AuditStoreError(f"cannot write {self._path}: {error.strerror}") from error

    def forget_image(self, digest: str) -> None:
        if self._path.exists():
            with self._lock():
                if audit := self.read():
                    kept = [finding for finding in audit.findings if finding.digest != digest]
                    self._write(audit.model_copy(update={"findings": kept}))
                else:
                    self.delete()

    def delete(self) -> None:
        self._path.unlink(missing_ok=True)

    def _lock(self) -> FileLock:
        return FileLock(self._path.with_name("lock"))

    def _write(self, audit: SavedAudit) -> None:
        with drafting(self._path) as draft:
            draft.write_text(audit.model_dump_json(), encoding="utf-8")
