"""A process's copy of a memory's records, kept up to date by reading only what changed."""

from __future__ import annotations

from collections import defaultdict

from sqlalchemy import Connection, func, select

from insightseg_core.memory import schema
from insightseg_core.memory.adapters import StoredAdapters, read_adapters
from insightseg_core.memory.controls import Controls, Override
from insightseg_core.memory.records import EpisodeSummary, Row, Wording, read_record, read_wording


class Replica:
    def __init__(self, name: str) -> None:
        self.name = name
        self.revision = 0
        self.records: dict[str, EpisodeSummary] = {}
        self.controls = Controls()
        self.overrides: tuple[Override, ...] = ()
        self.adapters: StoredAdapters | None = None
        self.wordings: dict[str, Wording] = {}
        """Those that served predictions or overrides cite, whether or not a lesson still has them."""

    def refresh(self, connection: Connection) -> None:
        memories, overrides = schema.memories, schema.overrides
        row = connection.execute(select(memories).where(memories.c.name == self.name)).first()
        revision = row.revision if row else 0
        if revision == self.revision:
            return
        controls = Controls.from_json(row.controls) if row else Controls()
        if revision < self.revision or controls.names != self.controls.names:  # the first: a backup was restored
            self.revision, self.records = 0, {}
        self.controls = controls
        self._read_records(connection)
        decided = select(overrides.c.override).where(overrides.c.memory == self.name).order_by(overrides.c.position)
        self.overrides = tuple(map(Override.from_json, connection.scalars(decided)))
        self._read_wordings(connection)
        self.adapters = read_adapters(connection, self.name, self.adapters)
        self.revision = revision

    def _read_records(self, connection: Connection) -> None:
        episodes, lessons = schema.episodes, schema.lessons
        own = episodes.c.memory == self.name
        changed = own & (episodes.c.revision > self.revision)
        taught: defaultdict[str, list[Row]] = defaultdict(list)
        query = select(lessons.c.id, lessons.c.key, lessons.c.about, lessons.c.vectors).where(
            lessons.c.memory == self.name, lessons.c.key.in_(select(episodes.c.key).where(changed))
        )
        for lesson in connection.execute(query).mappings():
            taught[lesson["key"]].append(lesson)
        for row in connection.execute(select(episodes).where(changed)).mappings():
            named = {**row["origin"], "teacher": self.controls.name_of(row["origin"]["teacher"], row["key"])}
            self.records[row["key"]] = read_record({**row, "origin": named}, taught[row["key"]])
        if connection.scalar(select(func.count()).where(own)) != len(self.records):
            self.records = {key: self.records[key] for key in connection.scalars(select(episodes.c.key).where(own))}

    def _read_wordings(self, connection: Connection) -> None:
        records, table = self.records.values(), schema.wordings
        cited = {outcome[0] for record in records for outcome in record.outcomes}
        cited.update(wording for override in self.overrides for wording in override.wordings)
        stored = {lesson.wording.id: lesson.wording for record in records for lesson in record.lessons}
        self.wordings = {name: stored[name] for name in cited & stored.keys()}
        if gone := cited - stored.keys():
            former = select(table).where(table.c.memory == self.name, table.c.id.in_(gone))
            self.wordings |= {row["id"]: read_wording(row) for row in connection.execute(former).mappings()}
