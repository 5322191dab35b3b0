"""A memory's adapters in the database: when they may be used, and when new ones are due."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from sqlalchemy import Connection, select

from insightseg_core.data.arrays import pack, unpack
from insightseg_core.data.episodes import Source
from insightseg_core.data.insights import CountedEpisode
from insightseg_core.learning.adapters.model import REVISION, Adapters
from insightseg_core.learning.storage import read_fit, write_fit
from insightseg_core.memory import schema
from insightseg_core.memory.database import Database
from insightseg_core.memory.model import Snapshot
from insightseg_core.memory.records import fingerprint
from insightseg_core.memory.writer import writing

LEAST_EPISODES = 3
"""Two to train on, and one to hold out."""

# New adapters are due when this share of the episodes is new, so all fits together cost a few times the last one.
_GROWTH, _MOST_WAITING = 0.25, 100


@dataclass(frozen=True)
class Basis:
    """What adapters were trained on."""

    version: str
    """Of the models and the networks."""
    episodes: Mapping[str, Sequence[str]]
    """The sample: each episode's key, and its labels under the names that they had."""
    active: Sequence[str]
    idle: Sequence[str]
    """Every id of the insights whose corrections counted, and of those whose did not: they may be regrouped."""
    count: int
    newest: float
    """The number of people's episodes that the memory had, and the time of the last."""

    @classmethod
    def of(cls, snapshot: Snapshot, sample: Collection[CountedEpisode]) -> Basis:
        active, taught = _active(snapshot), by_people(snapshot)
        return cls(
            _version(snapshot),
            {episode.origin.key: list(episode.labels) for episode in sample},
            sorted(name for name, now in snapshot.aliases.items() if now in active),
            sorted(name for name, now in snapshot.aliases.items() if now not in active),
            len(taught),
            max((episode.origin.time for episode in taught), default=0),
        )

    @classmethod
    def fixed(cls, snapshot: Snapshot) -> Basis:
        """One that always holds, for a replay's throwaway memory."""
        return replace(cls.of(snapshot, ()), active=[], idle=[])

    def holds(self, snapshot: Snapshot) -> bool:
        """False once anything that was trained on is taken back, or a label has another name."""
        labels = {episode.origin.key: list(episode.labels) for episode in snapshot.episodes}
        idle = {insight.id for insight in snapshot.insights} - _active(snapshot)
        return (
            self.version == _version(snapshot)
            and all(labels.get(key) == own for key, own in self.episodes.items())
            and not any(snapshot.aliases.get(name, name) in idle for name in self.active)
        )

    def is_behind(self, snapshot: Snapshot) -> bool:
        """Whether an insight has come to count, a label has had its first lesson, or many episodes are new."""
        taught, active = by_people(snapshot), _active(snapshot)
        new = max(len(taught) - self.count, sum(episode.origin.time > self.newest for episode in taught))
        revived = any(snapshot.aliases.get(name, name) in active for name in self.idle)
        known = {snapshot.aliases.get(name, name) for name in self.active}
        now, then = ({it.label for it in snapshot.insights if it.id in ids} for ids in (active, known))
        return revived or (new > 0 and not now <= then) or new >= min(max(_GROWTH * self.count, 1), _MOST_WAITING)


@dataclass(frozen=True, eq=False)
class StoredAdapters:
    id: str
    basis: Basis
    adapters: Adapters


def by_people(snapshot: Snapshot) -> list[CountedEpisode]:
    """The Supervisor's outlines are the segmenter's own, so adapters have nothing to learn from them."""
    return [episode for episode in snapshot.episodes if episode.origin.source is Source.PERSON]


def read_adapters(connection: Connection, memory: str, known: StoredAdapters | None) -> StoredAdapters | None:
    """`known` if it is still the stored one. Those of another revision count as none."""
    table = schema.adapters.c
    row = connection.execute(select(table.id, table.basis).where(table.memory == memory)).first()
    if row is None or not row.basis["version"].startswith(f"r{REVISION} "):
        return None
    if known and known.id == row.id:
        return known
    data = connection.scalars(select(table.data).where(table.memory == memory)).one()
    return StoredAdapters(row.id, Basis(**row.basis), read_fit(unpack(data)))


def save_adapters(database: Database, memory: str, basis: Basis, adapters: Adapters) -> bool:
    """In place of the earlier ones. False if one of their episodes was deleted while they were trained."""
    data = pack(write_fit(adapters))
    row: dict[str, Any] = {"basis": asdict(basis), "data": data}
    with writing(database, memory) as writer:
        if len(writer.rows(schema.episodes, schema.episodes.c.key.in_(basis.episodes))) < len(basis.episodes):
            writer.connection.rollback()  # or a memory that was deleted would be there again
            return False
        writer.remove(schema.adapters)
        writer.add(schema.adapters, id=fingerprint(row["basis"], data.hex()), **row)
    return True


def _active(snapshot: Snapshot) -> set[str]:
    return {insight.id for insight in snapshot.insights if insight.teaches}


def _version(snapshot: Snapshot) -> str:
    return f"r{REVISION} {snapshot.image_version}"
