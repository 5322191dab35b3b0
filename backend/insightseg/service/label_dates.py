"""Which labels an annotator could have chosen. An annotation says nothing about a label that was added after it."""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress

from sqlalchemy import select

from insightseg.label_studio.config import parse_config
from insightseg.service.schema import label_dates
from insightseg_core.data.policy import label_key, labels_on_offer
from insightseg_core.errors import InputError
from insightseg_core.memory.database import Database


class LabelDates:
    """Label Studio keeps no history of a config, so the dates come from changes that were seen and from labels' use."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def note_change(self, project: str, old_config: str, new_config: str) -> None:
        with suppress(InputError):  # nothing can be told from a config that cannot be used
            old, new = ({label_key(label) for label in parse_config(xml).labels} for xml in (old_config, new_config))
            self._store(project, dict.fromkeys(new - old, time.time()), exact=True)

    def note_use(self, project: str, uses: Iterable[tuple[str, float]]) -> None:
        """Each is a label, and a time at which it existed."""
        known = self._read(project)
        earliest = {label_key(label): when for label, when in sorted(uses, key=lambda use: -use[1])}
        news = {label: when for label, when in earliest.items() if when < known.get(label, (math.inf, False))[0]}
        self._store(project, news, exact=False)

    def on_offer(self, project: str, names: Mapping[str, Collection[str]], when: float) -> list[str]:
        """Those of the labels, each given with all the names that it has had, that existed at a time."""
        known = self._read(project)
        dates = {label: [known.get(label_key(name)) for name in (label, *more)] for label, more in names.items()}
        since = {label: min((date[0] for date in own if date), default=math.inf) for label, own in dates.items()}
        original = {label: since[label] for label, own in dates.items() if not all(date and date[1] for date in own)}
        first = labels_on_offer(original, when)
        return [label for label in names if since[label] <= when or label in first]

    def _read(self, project: str) -> dict[str, tuple[float, bool]]:
        with self._database.read() as connection:
            rows = connection.execute(select(label_dates).where(label_dates.c.project == project))
            return {row.label: (row.since, row.exact) for row in rows}

    def _store(self, project: str, dates: Mapping[str, float], *, exact: bool) -> None:
        if rows := [{"project": project, "label": name, "since": when, "exact": exact} for name, when in dates.items()]:
            insert = self._database.insert(label_dates)
            new, stored = insert.excluded, label_dates.c
            upsert = insert.on_conflict_do_update(
                index_elements=["project", "label"],
                set_={"since": new.since, "exact": new.exact},
                where=new.exact | (~stored.exact & (new.since < stored.since)),
            )
            with self._database.write() as connection:
                connection.execute(upsert, rows)
