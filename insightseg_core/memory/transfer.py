"""Exporting a whole memory to a file, and importing it elsewhere."""

from __future__ import annotations

import hashlib
import json
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from sqlalchemy import ColumnElement, Connection, Table, select

from insightseg_core.data.atomic import drafting
from insightseg_core.errors import InputError
from insightseg_core.memory import schema
from insightseg_core.memory.archive import CHECKSUM, FORMAT, MANIFEST, Archive, open_archive
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.erasing import purge_images
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.records import Row
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.writer import writing

Report = Callable[[int, int], object]
"""Is told the steps done and the steps in all."""


def export_memory(memory: Memory, path: Path, report: Report = lambda *_: None) -> int:
    """Write the memory as it is at one moment, and give the number of episodes. `path` appears only when whole."""
    try:
        with drafting(path) as draft, memory.database.read() as connection, zipfile.ZipFile(draft, "w") as members:
            for name, data in _members(connection, memory.name, report):
                members.writestr(name, data)
            count = sum(name.endswith("/episode.json") for name in members.namelist())
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    return count


def import_memory(
    memory: Memory, path: Path, *, merge: bool = False, recompute: bool = True, report: Report = lambda *_: None
) -> int:
    """Read an export, and give the number of episodes stored. The whole file is checked before anything is written.

    With `merge` the memory may already have episodes: of two with one key the newer stays, and deletes hold.
    With `recompute` none of the file's evidence is kept, since anyone can forge it: an engine derives it again from
    the episodes.
    """
    view = memory.view()
    with open_archive(path) as archive:
        if view.records and not merge:
            raise InputError(f"memory {memory.name!r} is not empty; import under another name, or give --merge")
        for own in (lesson for record in view.records for lesson in record.lessons[:1]):
            for name, vector in ("text", own.wording.vector), ("patch", own.patch_vector), ("image", own.image_vector):
                archive.check_vector(own.wording.encoder, name, vector)
        total = archive.manifest.episodes
        for _ in archive.wordings():
            pass
        for done, _ in enumerate(archive.episodes(), 1):
            report(done, 2 * total)

    stored = 0
    with open_archive(path) as archive:
        _import_decisions(memory, view, archive)
        for done, (episode, learned, held) in enumerate(archive.episodes(recompute=recompute), total + 1):
            with writing(memory.database, memory.name) as writer:  # one at a time, so that a running server can write
                stored += writer.save(episode, learned, held=held and writer.controls.paused)
            report(done, 2 * total)
    return stored


def _import_decisions(memory: Memory, view: MemoryView, archive: Archive) -> None:
    """These go first, so that a retired insight is not in use while the episodes arrive."""
    manifest, theirs, fresh = archive.manifest, archive.manifest.controls, not view.records
    with writing(memory.database, memory.name) as writer:
        ours = writer.controls
        ours = replace(
            ours,
            paused=ours.paused or (fresh and theirs.paused),
            require_approval=ours.require_approval or (fresh and theirs.require_approval),
            excluded=tuple(dict.fromkeys(ours.excluded + theirs.excluded)),
            renames=tuple(dict.fromkeys(ours.renames + theirs.renames)),
            names={keys: theirs.names.get(keys, {}) | ours.names.get(keys, {}) for keys in theirs.names | ours.names},
        )
        writer.set_controls(ours)
        known = {json.dumps(row["override"], sort_keys=True) for row in writer.rows(schema.overrides)}
        for override in manifest.overrides:
            if json.dumps(override.to_json(), sort_keys=True) not in known:
                writer.add_override(override)
        for wording in archive.wordings():
            if not writer.rows(schema.purged, schema.purged.c.digest == wording["image"]):
                writer.add(schema.wordings, **wording)
        purge_images(writer, view, set(manifest.purged))
        for key in manifest.tombstones:
            writer.bury(key)


def _members(connection: Connection, name: str, report: Report) -> Iterator[tuple[str, bytes | str]]:
    def rows(table: Table, *conditions: ColumnElement[bool]) -> Sequence[Row]:
        query = select(table).where(table.c.memory == name, *conditions).order_by(*table.primary_key)
        return connection.execute(query).mappings().all()

    episodes, wordings = rows(schema.episodes), rows(schema.wordings)
    controls = connection.scalar(select(schema.memories.c.controls).where(schema.memories.c.name == name))
    manifest = {
        "format": FORMAT,
        "name": name,
        "episodes": len(episodes),
        "controls": controls or Controls().to_json(),
        "overrides": [row["override"] for row in rows(schema.overrides)],
        "tombstones": [row["key"] for row in rows(schema.tombstones)],
        "purged": [row["digest"] for row in rows(schema.purged)],
        "wordings": [{column: row[column] for column in ("id", "time", "image", "about")} for row in wordings],
    }
    yield MANIFEST, json.dumps(manifest)
    for number, wording in enumerate(wordings):
        yield f"wordings/{number}.safetensors", wording["vector"]
    for number, episode in enumerate(episodes):
        (body,), lessons, evidence = (
            rows(table, table.c.key == episode["key"]) for table in (schema.bodies, schema.lessons, schema.evidence)
        )
        about = {
            column: episode[column] for column in ("key", "time", "origin", "image", "encoder", "analysed", "held")
        }
        parts = {"lessons": [row["about"] for row in lessons], "evidence": [row["part"] for row in evidence]}
        files = {
            "episode.json": json.dumps({**about, "body": body["body"], **parts}).encode(),
            "image.webp": rows(schema.images, schema.images.c.digest == episode["image"])[0]["data"],
        }
        for position, lesson in enumerate(lessons):
            files |= {f"{position}.safetensors": lesson["vectors"], f"{position}.jpg": lesson["crop"]}
        files |= {f"{part['part']}.safetensors": part["data"] for part in evidence}
        files[CHECKSUM] = hashlib.sha256(b"".join(files.values())).hexdigest().encode()
        yield from ((f"episodes/{number}/{file}", data) for file, data in files.items())
        report(number + 1, len(episodes))
