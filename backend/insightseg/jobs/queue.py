"""The queue: every query and every change of a job's row."""

import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, case, delete, func, or_, select, true, update

from insightseg.jobs.model import PENDING, Claim, Job, JobCount, JobFilter, JobState, JobStatus, Priority
from insightseg.jobs.schema import jobs
from insightseg_core.memory.database import Database

_Condition = ColumnElement[bool]

_IS_PENDING = jobs.c.state.in_(PENDING)
_KEEP_DONE = 24 * 3600  # long enough for any command that is following its jobs to have seen them end
_KEEP_FAILED = 7 * 24 * 3600


class Queue:
    def __init__(
        self, database: Database, lease_seconds: float = 20, notify: Callable[[], None] = lambda: None
    ) -> None:
        self._database = database
        self.lease_seconds = lease_seconds
        self._notify = notify

    def put(self, wanted: Iterable[Job], *, revive: bool = False, delay: float = 0) -> None:
        """Store jobs in one transaction.

        A waiting job keeps its place, and of two requests for it the more urgent counts. A running one runs again
        afterwards. One that was set aside stays so, unless `revive`.
        """
        due = time.time() + delay
        fresh = {"state": JobState.QUEUED, "due": due, "lease": "", "attempts": 0, "final": False, "outcome": ""}
        unique = {(job.project, job.kind, job.subject): job for job in wanted}
        rows = [{**vars(job), **fresh, "revision": 0} for job in unique.values()]
        if not rows:
            return
        insert = self._database.insert(jobs)
        new = insert.excluded
        pending = or_(jobs.c.state == JobState.QUEUED, jobs.c.state == JobState.RUNNING)
        ended = ~pending if revive else jobs.c.state == JobState.DONE
        statement = insert.on_conflict_do_update(
            index_elements=["project", "kind", "subject"],
            set_={
                **{name: new[name] for name in ("priority", "payload", "needs")},
                **{name: case((pending, jobs.c[name]), else_=new[name]) for name in fresh},
                "revision": jobs.c.revision + 1,
            },
            where=or_(ended, and_(pending, new.priority <= jobs.c.priority)),
        )
        with self._database.write() as connection:
            connection.execute(statement, rows)
        self._notify()

    def claim(self, which: JobFilter) -> Claim | None:
        """Take the most urgent job that is due, or whose runner has gone silent."""
        while True:
            now, lease = time.time(), secrets.token_hex(8)
            due = and_(_IS_PENDING, jobs.c.due <= now, _matching(which))
            with self._database.read() as connection:
                found = connection.scalar(
                    select(jobs.c.id).where(due).order_by(jobs.c.priority, jobs.c.due, jobs.c.id).limit(1)
                )
            if found is None:
                return None
            take = update(jobs).where(jobs.c.id == found, due).returning(jobs)
            with self._database.write() as connection:
                row = connection.execute(
                    take.values(
                        state=JobState.RUNNING, due=now + self.lease_seconds, lease=lease, attempts=jobs.c.attempts + 1
                    )
                ).first()
            if row:
                job = Job(row.project, row.kind, row.subject, Priority(row.priority), row.payload, row.needs)
                return Claim(row.id, job, lease, row.revision, row.attempts)

    def renew(self, claim: Claim) -> bool:
        """False if the job is no longer this runner's."""
        return self._change(_held(claim), due=time.time() + self.lease_seconds) > 0

    def finish(self, claim: Claim, outcome: str) -> None:
        unchanged = and_(_held(claim), jobs.c.revision == claim.revision)
        if not self._change(unchanged, state=JobState.DONE, due=time.time(), lease="", outcome=outcome, payload={}):
            self.defer(claim, 0, attempts=0)

    def defer(self, claim: Claim, seconds: float, *, attempts: int, error: str = "") -> None:
        self._change(
            _held(claim), state=JobState.QUEUED, due=time.time() + seconds, lease="", attempts=attempts, outcome=error
        )

    def set_aside(self, claim: Claim, error: str, *, final: bool) -> None:
        self._change(_held(claim), state=JobState.FAILED, due=time.time(), lease="", outcome=error, final=final)

    def postpone(self, which: JobFilter, seconds: float) -> None:
        """Delay jobs, taking them from their runners."""
        if self.count_pending(which):
            pending = and_(_IS_PENDING, _matching(which))
            self._change(pending, state=JobState.QUEUED, due=time.time() + seconds, lease="")

    def hasten(self, which: JobFilter) -> None:
        """End the wait of jobs that were put off."""
        self._change(and_(jobs.c.state == JobState.QUEUED, jobs.c.due > time.time(), _matching(which)), due=time.time())
        self._notify()

    def cancel(self, which: JobFilter, outcome: str) -> None:
        """End jobs that no runner holds."""
        waiting = and_(_IS_PENDING, or_(jobs.c.state == JobState.QUEUED, jobs.c.due < time.time()), _matching(which))
        self._change(waiting, state=JobState.DONE, due=time.time(), lease="", outcome=outcome, payload={})

    def retry(self, which: JobFilter) -> int:
        """Queue jobs that were set aside, with all their attempts."""
        return self._requeue(_matching(which), attempts=0)

    def retry_once(self, which: JobFilter) -> int:
        """Give one more attempt to jobs that were set aside, unless their failure is known to recur."""
        return self._requeue(and_(~jobs.c.final, _matching(which)), attempts=jobs.c.attempts - 1)

    def erase(self, which: JobFilter, transaction: Connection) -> None:
        transaction.execute(delete(jobs).where(_matching(which)))

    def find(self, which: JobFilter) -> list[JobStatus]:
        """The latest `due` comes first."""
        query = select(*(jobs.c[field.name] for field in fields(JobStatus))).where(_matching(which))
        with self._database.read() as connection:
            rows = connection.execute(query.order_by(jobs.c.due.desc()))
            return [JobStatus(**{**row._asdict(), "state": JobState(row.state)}) for row in rows]

    def payloads(self, which: JobFilter) -> dict[int, Mapping[str, Any]]:
        """By job id. A job that is done keeps none."""
        query = select(jobs.c.id, jobs.c.payload).where(jobs.c.state != JobState.DONE, _matching(which))
        with self._database.read() as connection:
            return {row.id: row.payload for row in connection.execute(query)}

    def counts(self, which: JobFilter) -> list[JobCount]:
        query = select(jobs.c.kind, jobs.c.state, func.count(), func.min(jobs.c.due)).where(_matching(which))
        with self._database.read() as connection:
            rows = connection.execute(query.group_by("kind", "state").order_by("kind"))
            return [JobCount(kind, JobState(state), count, due) for kind, state, count, due in rows]

    def count(self, which: JobFilter) -> int:
        return self._count(_matching(which))

    def count_pending(self, which: JobFilter) -> int:
        return self._count(and_(_IS_PENDING, _matching(which)))

    def count_due(self, which: JobFilter) -> int:
        return self._count(and_(_IS_PENDING, jobs.c.due <= time.time(), _matching(which)))

    def prune(self) -> None:
        """A lesson that was set aside stays until it is learned. A prediction can always be asked for again."""
        done = and_(jobs.c.state == JobState.DONE, jobs.c.due < time.time() - _KEEP_DONE)
        given_up = and_(jobs.c.state == JobState.FAILED, jobs.c.due < time.time() - _KEEP_FAILED)
        with self._database.write() as connection:
            connection.execute(delete(jobs).where(or_(done, and_(given_up, jobs.c.priority > Priority.BACKLOG))))

    def _requeue(self, where: _Condition, attempts: int | ColumnElement[int]) -> int:
        failed = and_(jobs.c.state == JobState.FAILED, where)
        count = self._change(failed, state=JobState.QUEUED, due=time.time(), attempts=attempts, final=False)
        self._notify()
        return count

    def _count(self, where: _Condition) -> int:
        with self._database.read() as connection:
            return connection.scalar(select(func.count()).select_from(jobs).where(where)) or 0

    def _change(self, where: _Condition, **values: Any) -> int:
        with self._database.write() as connection:
            return connection.execute(update(jobs).where(where).values(values)).rowcount


def _matching(which: JobFilter) -> _Condition:
    allowed = (
        (jobs.c.project, which.projects),
        (jobs.c.kind, which.kinds),
        (jobs.c.subject, which.subjects),
        (jobs.c.priority, which.priorities),
        (jobs.c.needs, which.needs),
        (jobs.c.state, which.states),
        (jobs.c.outcome, which.outcomes),
        (jobs.c.id, which.ids),
    )
    due = true() if which.due_after is None else jobs.c.due > which.due_after
    return and_(due, *(column.in_(sorted(values)) for column, values in allowed if values is not None))


def _held(claim: Claim) -> _Condition:
    return and_(jobs.c.id == claim.id, jobs.c.lease == claim.lease)
