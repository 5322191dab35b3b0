"""A named memory: episodes go in, and snapshots of insights and evidence come out."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping, Sequence

from sqlalchemy import ColumnElement, exists, func, select, true

from insightseg_core.data.arrays import Floats
from insightseg_core.data.episodes import Episode, Origin
from insightseg_core.data.insights import Directive
from insightseg_core.errors import InputError
from insightseg_core.memory import records, schema
from insightseg_core.memory.controls import Controls
from insightseg_core.memory.database import Database
from insightseg_core.memory.erasing import hand_on_decisions
from insightseg_core.memory.evidence_cache import EvidenceCache
from insightseg_core.memory.model import Learned, Snapshot
from insightseg_core.memory.replica import Replica
from insightseg_core.memory.snapshots import Builder, MemoryView
from insightseg_core.memory.writer import accepts, writing
from insightseg_core.models.catalogue import text_version, with_text_version

_episodes = schema.episodes.c

TOTAL_REVISION = select(func.sum(schema.memories.c.revision)).scalar_subquery()
"""Rises with every write to any memory."""


def revisions(database: Database) -> dict[str, int]:
    """By each memory's name, a number that rises with every write to it."""
    with database.read() as connection:
        rows = connection.execute(select(schema.memories.c.name, schema.memories.c.revision))
        return {row.name: row.revision for row in rows}


def list_memories(database: Database) -> list[str]:
    with database.read() as connection:
        rows = connection.execute(select(schema.memories.c.name, schema.memories.c.controls))
        return sorted(name for name, controls in rows if controls)  # a deleted one has no controls


def memories_with(database: Database, key: str) -> list[str]:
    """The names of the memories that hold an episode."""
    held = exists().where(_episodes.memory == schema.memories.c.name, _episodes.key == key)
    with database.read() as connection:
        return sorted(connection.scalars(select(schema.memories.c.name).where(held)))


def origins_under(database: Database, key_prefix: str) -> list[Origin]:
    """Of the episodes, in any memory, whose keys start with a prefix."""
    query = select(_episodes.key, _episodes.time, _episodes.origin).where(_episodes.key.startswith(key_prefix))
    with database.read() as connection:
        return [records.read_origin(row) for row in connection.execute(query).mappings()]


def check_name(name: str) -> str:
    """A name is part of its page's address."""
    if not (0 < len(name) <= 100 and name.isprintable() and name == name.strip(" .") and not set(name) & set("/\\")):
        raise InputError(
            f"{name[:100]!r} cannot name a memory: use 1 to 100 printable characters, "
            "with no slash, and no space or dot at either end"
        )
    return name


class Memory:
    """Cheap to make, and safe to share among threads. Keep one for each name, since it caches."""

    def __init__(self, database: Database, name: str = "default") -> None:
        self.database, self.name = database, check_name(name)
        self._lock = threading.Lock()
        self._replica = Replica(name)
        self._builder = Builder(EvidenceCache(database, name))
        self._built: tuple[int, MemoryView] | None = None

    def accepts(self, origin: Origin) -> bool:
        """False if the annotation was deleted, or a revision at least as new is stored."""
        with self.database.read() as connection:
            return accepts(connection, self.name, origin)

    def save(self, episode: Episode, learned: Learned) -> bool:
        """Store an episode in place of any with its key. False if it is not accepted, or its image was purged."""
        prepared = records.prepare(episode)
        with writing(self.database, self.name) as writer:
            return writer.save(prepared, learned, held=writer.controls.paused)

    def relearn(self, origin: Origin, learned: Learned) -> None:
        """Replace what was derived from an episode, if that revision of it is still the stored one."""
        with writing(self.database, self.name) as writer:
            if (stored := writer.stored(origin.key)) and stored["time"] == origin.time:
                writer.replace_learned(origin.key, stored, stored["content"], learned)
                writer.change_episodes(_episodes.key == origin.key, encoder=learned.encoder, analysed=learned.analysed)

    def reembed_sentences(self, encoder: str, embed: Callable[[Sequence[str]], Floats]) -> None:
        """Bring every lesson to an encoder's text version at once, since sentences of two versions would not group."""
        version = text_version(encoder)
        lessons = (it for record in self.view().records for it in record.lessons)
        texts = list({it.directive.text for it in lessons if text_version(it.wording.encoder) != version})
        vectors = dict(zip(texts, embed(texts), strict=True))  # before the memory is locked
        with writing(self.database, self.name) as writer:
            for stored in writer.rows(schema.episodes, _episodes.encoder != encoder):
                if (renamed := with_text_version(stored["encoder"], version)) != stored["encoder"]:
                    writer.replace_text_vectors(stored, renamed, vectors)

    def retract(self, key: str, *, tombstone: bool = True) -> None:
        """Forget an episode and all it taught. A tombstone refuses the key from now on, even if it has yet to come."""
        view = self.view() if self._has_decisions() else None
        with writing(self.database, self.name) as writer:
            if view:
                hand_on_decisions(writer, view, {key})
            if tombstone:
                writer.bury(key)
            elif stored := writer.stored(key):
                writer.remove_episode(stored)

    def snapshot(self) -> Snapshot:
        return self.view().snapshot

    def view(self) -> MemoryView:
        with self._lock:
            with self.database.read() as connection:
                self._replica.refresh(connection)
            if self._built is None or self._built[0] != self._replica.revision:
                self._built = self._replica.revision, self._builder.build(self._replica)
            return self._built[1]

    def episode(self, key: str) -> Episode | None:
        """The episode with its labels as they were stored."""
        bodies, images = schema.bodies.c, schema.images.c
        query = (
            select(schema.episodes, bodies.body, images.data)
            .join(schema.bodies, (bodies.memory == _episodes.memory) & (bodies.key == _episodes.key))
            .join(schema.images, (images.memory == _episodes.memory) & (images.digest == _episodes.image))
            .where(_episodes.memory == self.name, _episodes.key == key)
        )
        with self.database.read() as connection:
            row = connection.execute(query).mappings().first()
        return records.read_episode(row, row["body"], row["data"]) if row else None

    def directives(self, key: str) -> dict[int, Directive]:
        """What an episode's lessons say, by the index of their corrections."""
        lessons = schema.lessons.c
        with self.database.read() as connection:
            found = connection.scalars(select(lessons.about).where(lessons.memory == self.name, lessons.key == key))
            return {about["index"]: Directive(**about["directive"]) for about in found}

    def origins(self) -> Mapping[str, Origin]:
        """Of every stored episode, by key."""
        query = select(_episodes.key, _episodes.time, _episodes.origin).where(_episodes.memory == self.name)
        with self.database.read() as connection:
            return {row["key"]: records.read_origin(row) for row in connection.execute(query).mappings()}

    def keys_of_image(self, digest: str, prefix: str) -> list[str]:
        """Those that start with `prefix`, oldest first."""
        return self._keys((_episodes.image == digest) & _episodes.key.startswith(prefix))

    def keys_by_time(self) -> list[str]:
        return self._keys(true())

    def outdated(self, encoder: str) -> list[str]:
        """The keys of episodes whose vectors are not all this encoder's, oldest first."""
        return self._keys((_episodes.encoder < encoder) | (_episodes.encoder > encoder))  # unlike !=, uses the index

    def unanalysed(self) -> list[str]:
        return self._keys(~_episodes.analysed)

    def crop(self, lesson_id: str) -> bytes:
        """A lesson's JPEG, or no bytes if the lesson has been retracted."""
        lessons = schema.lessons.c
        query = select(lessons.crop).where(lessons.memory == self.name, lessons.id == lesson_id)
        with self.database.read() as connection:
            return connection.scalar(query) or b""

    def controls(self) -> Controls:
        with self.database.read() as connection:
            stored = connection.scalar(select(schema.memories.c.controls).where(schema.memories.c.name == self.name))
        return Controls.from_json(stored) if stored else Controls()

    def is_purged(self, image_digest: str) -> bool:
        found = exists().where(schema.purged.c.memory == self.name, schema.purged.c.digest == image_digest)
        with self.database.read() as connection:
            return bool(connection.scalar(select(found)))

    def _has_decisions(self) -> bool:
        with self.database.read() as connection:
            return bool(connection.scalar(select(exists().where(schema.overrides.c.memory == self.name))))

    def _keys(self, condition: ColumnElement[bool]) -> list[str]:
        query = select(_episodes.time, _episodes.key).where(_episodes.memory == self.name, condition)
        with self.database.read() as connection:
            return [key for _, key in sorted(map(tuple, connection.execute(query)))]
