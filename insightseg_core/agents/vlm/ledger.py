"""Spending and replies, kept in the database so that every process and machine shares one cap and pays once."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import ColumnElement, delete, func, insert, select, update

from insightseg_core.agents.vlm.errors import VlmBudgetError
from insightseg_core.data.images import Picture
from insightseg_core.data.regions import Usage
from insightseg_core.memory.database import Database
from insightseg_core.memory.schema import vlm_usage

_DAY = 24 * 3600
_row = vlm_usage.c
_SUMS = [func.coalesce(func.sum(_row[name]), 0) for name in ("calls", "input_tokens", "output_tokens", "cost")]


@dataclass(frozen=True)
class Payer:
    """What a call is booked to."""

    memory: str
    picture: Picture


class Ledger:
    def __init__(self, database: Database, cap: float) -> None:
        """`cap` is in US dollars in any 24 hours, over all memories."""
        self.database, self.cap = database, cap
        self._in_flight = 0
        self._call_ended = threading.Condition()

    @contextmanager
    def booking(self, account: Payer, agent: str, model: str, request: str, most: Usage) -> Iterator[int]:
        """The entry of one call. At the cap it waits for this process's other calls, which cost less than they book."""
        with self._call_ended:
            while True:
                try:
                    entry = self._reserve(account, agent, model, request, most)
                    break
                except VlmBudgetError:
                    if not self._in_flight:
                        raise
                    self._call_ended.wait()
            self._in_flight += 1
        try:
            yield entry
        finally:
            with self._call_ended:
                self._in_flight -= 1
                self._call_ended.notify_all()

    def _reserve(self, account: Payer, agent: str, model: str, request: str, most: Usage) -> int:
        """Book the most that a call can cost, before making it. A process that dies leaves this booked.

        The row is committed before the sum is taken, so of two callers at the cap at least one sees the other.
        """
        task = account.picture.name.encode(errors="replace").decode().replace("\0", "")
        names = {"memory": account.memory, "image": account.picture.digest, "task": task, "agent": agent}
        booking = insert(vlm_usage).values(**names, **vars(most), model=model, request=request, time=time.time())
        with self.database.write() as connection:
            entry: int = connection.execute(booking.returning(_row.id)).scalar_one()
        if most.cost and (total := spent(self.database, None, time.time() - _DAY).cost) > self.cap:
            self.release(entry)
            raise VlmBudgetError(
                f"the spending cap is reached: ${total - most.cost:.2f} in the last 24 hours, and a call may cost "
                f"${most.cost:.2f}; wait, or raise INSIGHTSEG_VLM_BUDGET from {self.cap:g}"
            )
        return entry

    def release(self, entry: int) -> None:
        """The call was not made, or was turned away unbilled."""
        with self.database.write() as connection:
            connection.execute(delete(vlm_usage).where(_row.id == entry))

    def settle(self, entry: int, model: str, usage: Usage, reply: str | None) -> None:
        """Replace the booking by what the call cost. `reply` is None if it was unusable."""
        with self.database.write() as connection:
            connection.execute(
                update(vlm_usage).where(_row.id == entry).values(**vars(usage), model=model, reply=reply)
            )

    def reply(self, request: str) -> str | None:
        """The first usable reply to a request, so that machines that asked at the same moment come to agree."""
        query = select(_row.reply).where(_row.request == request, _row.reply.is_not(None)).order_by(_row.id).limit(1)
        with self.database.read() as connection:
            return connection.execute(query).scalar()


def spent(database: Database, memory: str | None, since: float | None = None) -> Usage:
    """The total of one memory, or with None of all. `since` is in seconds since 1970."""
    with database.read() as connection:
        return _usage(*connection.execute(select(*_SUMS).where(*_matching(memory, since))).one())


def spent_by_image(database: Database, memory: str | None, since: float | None = None) -> list[tuple[str, str, Usage]]:
    """The memory, name and total of each image, dearest first."""
    query = select(_row.memory, func.max(_row.task), *_SUMS).where(*_matching(memory, since))
    with database.read() as connection:
        rows = connection.execute(query.group_by(_row.memory, _row.image)).all()
    totals = [(row[0], row[1], _usage(*row[2:])) for row in rows]
    return sorted(totals, key=lambda total: (-total[2].cost, total[:2]))


def _matching(memory: str | None, since: float | None) -> list[ColumnElement[bool]]:
    return [_row.time >= (since or 0), *([] if memory is None else [_row.memory == memory])]


def _usage(calls: int, input_tokens: int, output_tokens: int, cost: float) -> Usage:
    return Usage(int(calls), int(input_tokens), int(output_tokens), float(cost))
