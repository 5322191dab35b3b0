"""The row changes behind each write to a memory, made under its lock."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sqlalchemy import ColumnElement, Connection, Table, delete, exists, func, select, update

from insightseg_core.data.arrays import Floats, pack, unpack
from insightseg_core.data.episodes import Origin
from insightseg_core.data.images import WORKING_SIDE
from insightseg_core.memory import schema
from insightseg_core.memory.controls import Controls, Override
from insightseg_core.memory.database import Database
from insightseg_core.memory.model import Learned
from insightseg_core.memory.records import (
    EncodedEpisode,
    Row,
    evidence_digest,
    image_side,
    origin_columns,
    read_record,
    wording_id,
    write_lesson,
    write_wording,
)


@dataclass(frozen=True)
class Writer:
    database: Database
    connection: Connection
    name: str
    revision: int
    controls: Controls

    def add(self, table: Table, **values: Any) -> None:
        """Insert a row, unless it is there."""
        self.connection.execute(self.database.insert(table).on_conflict_do_nothing(), {**values, "memory": self.name})

    def remove(self, table: Table, *conditions: ColumnElement[bool]) -> None:
        self.connection.execute(delete(table).where(table.c.memory == self.name, *conditions))

    def rows(self, table: Table, *conditions: ColumnElement[bool]) -> Sequence[Row]:
        return self.connection.execute(select(table).where(table.c.memory == self.name, *conditions)).mappings().all()

    def stored(self, key: str) -> Row | None:
        return next(iter(self.rows(schema.episodes, schema.episodes.c.key == key)), None)

    def change(self, table: Table, condition: ColumnElement[bool], **values: Any) -> None:
        self.connection.execute(update(table).where(table.c.memory == self.name, condition).values(values))

    def change_episodes(self, condition: ColumnElement[bool], **values: Any) -> None:
        self.change(schema.episodes, condition, revision=self.revision, **values)

    def set_controls(self, controls: Controls) -> None:
        own = update(schema.memories).where(schema.memories.c.name == self.name)
        self.connection.execute(own.values(controls=controls.to_json()))

    def bury(self, key: str) -> None:
        """Remove an episode, and refuse its key from now on."""
        if stored := self.stored(key):
            self.remove_episode(stored)
        self.add(schema.tombstones, key=key)

    def add_override(self, override: Override) -> None:
        table = schema.overrides
        last = self.connection.scalar(select(func.max(table.c.position)).where(table.c.memory == self.name))
        self.add(table, position=(last or 0) + 1, override=override.to_json())

    def save(self, episode: EncodedEpisode, learned: Learned, *, held: bool) -> bool:
        key, stored = episode.origin.key, self.stored(episode.origin.key)
        if not accepts(self.connection, self.name, episode.origin):
            return False
        if self.rows(schema.purged, schema.purged.c.digest == episode.image):
            if not stored:
                self.add(schema.tombstones, key=key)  # so that catching up does not fetch the image again
            return False
        columns = origin_columns(episode.origin)
        images = schema.images.c  # an earlier release may have decoded the file otherwise
        redecoded = self.rows(schema.images, images.digest == episode.image, images.data != episode.pixels)
        if redecoded and image_side(redecoded[0]["data"]) > max(image_side(episode.pixels), WORKING_SIDE):
            others = (schema.episodes.c.image == episode.image) & (schema.episodes.c.key != key)
            redecoded = [] if self.rows(schema.episodes, others) else redecoded  # another episode may need the detail
        if redecoded:
            self.remove(schema.images, images.digest == episode.image)
        if not stored or redecoded or stored["content"] != episode.content:
            columns |= {"image": episode.image, "content": episode.content, "summary": episode.summary, "held": held}
            self.remove(schema.bodies, schema.bodies.c.key == key)
            self.add(schema.bodies, key=key, body=episode.body)
            self.add(schema.images, digest=episode.image, data=episode.pixels)
        same = stored and (stored["content"], stored["encoder"]) == (episode.content, learned.encoder)
        if redecoded or not (stored and same and stored["analysed"] >= learned.analysed):
            columns |= {"encoder": learned.encoder, "analysed": learned.analysed}
            self.replace_learned(key, stored, episode.content, learned)
        if stored:
            self.change_episodes(schema.episodes.c.key == key, **columns)
            self._release_image(stored["image"])
        else:
            self.add(schema.episodes, revision=self.revision, **columns)
        return True

    def replace_learned(self, key: str, stored: Row | None, content: str, learned: Learned) -> None:
        rows = [write_lesson(key, lesson) for lesson in learned.lessons]
        if stored:
            self._remove_learned(stored, staying={wording_id(row["about"]) for row in rows})
        for row in rows:
            self.add(schema.lessons, **row)
        digest = evidence_digest(content, learned.encoder)
        for part, arrays in learned.evidence.items():
            self.add(schema.evidence, key=key, part=part, digest=digest, data=pack(arrays))

    def replace_text_vectors(self, stored: Row, encoder: str, vectors: Mapping[str, Floats]) -> None:
        """Unless the episode has a sentence that `vectors` lacks, having come since they were made."""
        key, lessons, evidence = stored["key"], schema.lessons, schema.evidence
        rows = [(row, row["about"]["directive"]["text"]) for row in self.rows(lessons, lessons.c.key == key)]
        if any(text not in vectors for _, text in rows):
            return
        for row, text in rows:
            packed = pack({**unpack(row["vectors"]), "text": vectors[text]})
            self.change(lessons, lessons.c.id == row["id"], vectors=packed)
        self.change(evidence, evidence.c.key == key, digest=evidence_digest(stored["content"], encoder))
        self.change_episodes(schema.episodes.c.key == key, encoder=encoder)

    def remove_episode(self, stored: Row) -> None:
        self._remove_learned(stored, staying=set())
        for table in (schema.episodes, schema.bodies):
            self.remove(table, table.c.key == stored["key"])
        self._release_image(stored["image"])
        basis = self.connection.scalar(select(schema.adapters.c.basis).where(schema.adapters.c.memory == self.name))
        if basis and stored["key"] in basis["episodes"]:
            self.remove(schema.adapters)

    def _release_image(self, digest: str) -> None:
        used = exists().where(schema.episodes.c.memory == self.name, schema.episodes.c.image == digest)
        self.remove(schema.images, schema.images.c.digest == digest, ~used)

    def _remove_learned(self, stored: Row, staying: set[str]) -> None:
        """Of each wording that goes, the oldest lesson to have had it is noted."""
        table = schema.wordings
        record = read_record(stored, self.rows(schema.lessons, schema.lessons.c.key == stored["key"]))
        for lesson in reversed(record.lessons):
            if lesson.wording.id not in staying:
                self.remove(table, table.c.id == lesson.wording.id, table.c.time >= stored["time"])
                self.add(table, time=stored["time"], image=stored["image"], **write_wording(lesson.wording))
        for derived in (schema.lessons, schema.evidence):
            self.remove(derived, derived.c.key == stored["key"])


def accepts(connection: Connection, name: str, origin: Origin) -> bool:
    episodes, tombstones = schema.episodes.c, schema.tombstones.c
    buried = exists().where(tombstones.memory == name, tombstones.key == origin.key)
    newer = exists().where(episodes.memory == name, episodes.key == origin.key, episodes.time >= origin.time)
    return not connection.scalar(select(buried | newer))


@contextmanager
def writing(database: Database, name: str) -> Iterator[Writer]:
    """A transaction in which no one else writes this memory. It creates the memory if need be."""
    table = schema.memories
    lock = (
        database.insert(table)
        .values(name=name, revision=1, controls=Controls().to_json())
        .on_conflict_do_update(index_elements=[table.c.name], set_={"revision": table.c.revision + 1})
        .returning(table.c.revision, table.c.controls)
    )
    with database.write() as connection:
        revision, controls = connection.execute(lock).one()
        writer = Writer(database, connection, name, revision, Controls.from_json(controls))
        if not controls:  # it was deleted, and starts anew
            writer.set_controls(writer.controls)
        yield writer
