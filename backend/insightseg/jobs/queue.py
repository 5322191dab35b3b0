"""The queue: every change of a job's row."""

import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any

from sqlalchemy import ColumnElement, and_, case, delete, func, or_, select, update

from insightseg.jobs.model import Claim, Job, JobState, Priority, jobs
from insightseg_core.memory.database import Database

Condition = ColumnElement[bool]

PENDING = jobs.c.state.in_((JobState.QUEUED, JobState.RUNNING))
_KEEP_DONE = 24 * 3600  # long enough for any command that is following its jobs to have seen them end
_KEEP_FAILED = 7 * 24 * 3600


def jobs_of(project: str, *kinds: str) -> Condition:
    return and_(jobs.c.project == project, jobs.c.kind.in_(kinds))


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

    def claim(self, which: Condition) -> Claim | None:
        """Take the most urgent job that is due, or whose runner has gone silent."""
        while True:
            now, lease = time.time(), secrets.token_hex(8)
            due = and_(PENDING, jobs.c.due <= now, which)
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

    def postpone(self, which: Condition, seconds: float) -> None:
        """Delay jobs, taking them from their runners."""
        if self.count(and_(PENDING, which)):
            self._change(and_(PENDING, which), state=JobState.QUEUED, due=time.time() + seconds, lease="")

    def hasten(self, which: Condition) -> None:
        """End the wait of jobs that were put off."""
        self._change(and_(jobs.c.state == JobState.QUEUED, jobs.c.due > time.time(), which), due=time.time())
        self._notify()

    def cancel(self, which: Condition, outcome: str) -> None:
        """End jobs that no runner holds."""
        waiting = and_(PENDING, or_(jobs.c.state == JobState.QUEUED, jobs.c.due < time.time()), which)
        self._change(waiting, state=JobState.DONE, due=time.time(), lease="", outcome=outcome, payload={})

    def retry(self, which: Condition, *, afresh: bool = True) -> int:
        """Queue jobs that were set aside: with all their attempts, or for just one more."""
        attempts = 0 if afresh else jobs.c.attempts - 1
        failed = and_(jobs.c.state == JobState.FAILED, which)
        count = self._change(failed, state=JobState.QUEUED, due=time.time(), attempts=attempts, final=False)
        self._notify()
        return count

    def count(self, which: Condition) -> int:
        with self._database.read() as connection:
            return connection.scalar(select(func.count()).select_from(jobs).where(which)) or 0

    def subjects(self, which: Condition) -> set[str]:
        with self._database.read() as connection:
            return set(connection.scalars(select(jobs.c.subject).where(which)))

    def count_due(self, which: Condition) -> int:
        return self.count(and_(PENDING, jobs.c.due <= time.time(), which))

    def prune(self) -> None:
        """A lesson that was set aside stays until it is learned. A prediction can always be asked for again."""
        done = and_(jobs.c.state == JobState.DONE, jobs.c.due < time.time() - _KEEP_DONE)
        given_up = and_(jobs.c.state == JobState.FAILED, jobs.c.due < time.time() - _KEEP_FAILED)
        with self._database.write() as connection:
            connection.execute(delete(jobs).where(or_(done, and_(given_up, jobs.c.priority > Priority.BACKLOG))))

    def _change(self, which: Condition, **values: Any) -> int:
        with self._database.write() as connection:
            return connection.execute(update(jobs).where(which).values(values)).rowcount


def _held(claim: Claim) -> Condition:
    return and_(jobs.c.id == claim.id, jobs.c.lease == claim.lease)
