"""Prometheus figures. Those of jobs come from the database, and so cover every job runner."""

import time
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from insightseg.jobs.model import JobFilter, JobState
from insightseg.service.context import ServiceContext
from insightseg.service.gate import Lane
from insightseg_core.errors import StoreError

# Among them are Label Studio's timeouts, and fifths of them.
_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.2, 0.6, 1, 3, 10, 30, 100)


class Metrics(Collector):
    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._requests = Histogram(
            "insightseg_request_seconds",
            "Time to answer",
            ("route", "status"),
            registry=self._registry,
            buckets=_BUCKETS,
        )

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        inference = GaugeMetricFamily("insightseg_inference", "Running or waiting in this server", labels=["lane"])
        for lane in Lane:
            inference.add_metric([lane.value], self._context.gate.load(lane))
        yield inference

        try:
            rows = self._context.queue.counts(JobFilter())
        except StoreError:
            rows = None
        yield GaugeMetricFamily("insightseg_database_up", "Whether the database answers", value=int(rows is not None))
        counts = GaugeMetricFamily("insightseg_jobs", "Jobs; done ones are kept for a day", labels=["kind", "state"])
        waits = GaugeMetricFamily("insightseg_job_wait_seconds", "How long the oldest has been due", labels=["kind"])
        for row in rows or ():
            counts.add_metric([row.kind, row.state], row.count)
            if row.state is JobState.QUEUED:
                waits.add_metric([row.kind], max(time.time() - row.earliest_due, 0))
        yield from (counts, waits)

    def timing(self, app: ASGIApp) -> ASGIApp:
        """Middleware. Routes are named by their pattern, so that callers cannot add series."""

        async def timed(scope: Scope, receive: Receive, send: Send) -> None:
            started = time.perf_counter()

            async def observe(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = getattr(scope.get("route"), "path", "other")
                    self._requests.labels(route, message["status"]).observe(time.perf_counter() - started)
                await send(message)

            await app(scope, receive, observe)

        return timed
