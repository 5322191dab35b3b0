"""The page of a memory's latest audit. Its pictures are drawn when asked for, so that none outlives its image."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, Response

from insightseg.label_studio.fetch import ImageFetcher
from insightseg.service.audits import AuditStore, SavedAudit, SavedFinding
from insightseg.service.overview import projects_of
from insightseg.settings import Settings
from insightseg.web.pages.rendering import address, render
from insightseg.web.pages.routing import NotFound, PageRoute, memory_finder
from insightseg_core.data.images import Picture, decode_picture, read_picture
from insightseg_core.data.masks import Mask
from insightseg_core.evaluation.audit.pictures import close_up
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory


def build_audit_router(database: Database, fetcher: ImageFetcher) -> APIRouter:
    router = APIRouter(prefix="/memories", route_class=PageRoute)
    memory_of = memory_finder(database)

    @router.get("/{name}/audit")
    def audit_page(name: str) -> Response:
        return HTMLResponse(_page(memory_of(name)))

    @router.get("/{name}/audit/{key}.jpg")
    def finding_picture(name: str, key: str) -> Response:
        memory = memory_of(name)
        audit = _latest(memory)
        finding = audit and next((it for it in audit.findings if _key(audit, it) == key), None)
        if not (finding and _still_there(memory, finding)):
            raise NotFound("there is no such finding")
        jpeg = close_up(_picture(memory, fetcher, finding), Mask.from_rle(finding.rle))
        return Response(jpeg, media_type="image/jpeg")

    return router


def standalone_page(audit: SavedAudit, jpegs: Mapping[int, bytes]) -> str:
    """One file that needs no server. `jpegs` has the findings' pictures by rank."""
    return render("audit.html", name=None, audit=audit, findings=audit.findings, edited=(), jpegs=jpegs, urls={})


def _page(memory: Memory) -> str:
    audit, origins = _latest(memory), memory.origins()
    findings, edited, urls = [], set(), {}
    if audit:
        findings = [finding for finding in audit.findings if _still_there(memory, finding)]
        edited = {origin.task for origin in origins.values() if origin.time > audit.time}
        pictured = (it for it in findings if it.location or memory.keys_of_image(it.digest, ""))
        urls = {it.rank: f"{address(memory.name)}/audit/{_key(audit, it)}.jpg" for it in pictured}
    return render(
        "audit.html",
        name=memory.name,
        projects=projects_of(memory.database, memory.name),
        audit=audit,
        findings=findings,
        edited=edited,
        jpegs={},
        urls=urls,
    )


def _latest(memory: Memory) -> SavedAudit | None:
    return AuditStore(Settings.load().home, memory.name).read()


def _key(audit: SavedAudit, finding: SavedFinding) -> str:
    """A page that is still open when the next audit is saved must not get that one's pictures."""
    return f"{round(audit.time * 1000)}-{finding.rank}"


def _still_there(memory: Memory, finding: SavedFinding) -> bool:
    """False once its image is purged, or the annotations that the memory had of it are deleted."""
    if finding.learned:
        return bool(memory.keys_of_image(finding.digest, ""))
    return not memory.is_purged(finding.digest)


def _picture(memory: Memory, fetcher: ImageFetcher, finding: SavedFinding) -> Picture:
    """From the memory, or else from where the audit read it."""
    for episode in filter(None, map(memory.episode, memory.keys_of_image(finding.digest, ""))):
        return episode.picture
    if not finding.location:
        raise NotFound(f"the memory does not hold {finding.image}")
    if finding.task_id is None:
        picture = read_picture(Path(finding.location))
    else:
        picture = decode_picture(fetcher.read(finding.location, finding.task_id), finding.image)
    if picture.digest != finding.digest:
        raise NotFound(f"{finding.image} has changed since the audit")
    return picture
