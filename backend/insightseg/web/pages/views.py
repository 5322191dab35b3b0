"""Gathers what each page shows."""

from collections.abc import Sequence
from typing import Any

from insightseg.service.catalogue import Entry, describe
from insightseg.service.overview import failed_jobs, waiting_jobs
from insightseg.web.pages import words
from insightseg.web.pages.progress import progress_of
from insightseg.web.pages.rendering import address, render
from insightseg_core.data.insights import Insight, InsightState
from insightseg_core.memory.disagreements import find_disagreements
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.steering import can_merge

_LESSONS_SHOWN = 100
_FAILURES_SHOWN = 50


def index_page(entries: Sequence[Entry]) -> str:
    return render("index.html", entries=entries)


def memory_page(memory: Memory, notice: str) -> str:
    view, failed = memory.view(), failed_jobs(memory.database, memory.name)
    controls, insights = view.controls, sorted(view.snapshot.insights, key=lambda insight: -insight.lessons)
    annotators = words.annotators(view.records)
    policies = {controls.present_names(record.labels, record.origin.time) for record in view.records}
    return render(
        "memory.html",
        **_about(memory, view, notice),
        entry=describe(memory),
        controls=controls,
        held=sum(record.held for record in view.records),
        by_state={state.value: [insight for insight in insights if insight.state is state] for state in InsightState},
        **progress_of(memory, view),
        disagreements=find_disagreements(memory),
        annotators=[(name, number) for name, number in annotators.most_common() if not controls.excludes(name)],
        labels=sorted({label for labels in policies for label in labels}),
        waiting=waiting_jobs(memory.database, memory.name),
        failed=failed[:_FAILURES_SHOWN],
        failures=len(failed),
    )


def insight_page(memory: Memory, view: MemoryView, insight: Insight, notice: str) -> str:
    return render(
        "insight.html",
        **_about(memory, view, notice),
        insight=insight,
        lessons=view.lessons[insight.id][::-1][:_LESSONS_SHOWN],
        merged=len(view.decided[insight.id].groups) > 1,
        edited=bool(view.decided[insight.id].text),
        siblings=[other for other in view.snapshot.insights if can_merge(insight, other)],
        overruled_in=[record.origin for record, counts in view.firings[insight.id] if counts.overruled][::-1],
    )


def _about(memory: Memory, view: MemoryView, notice: str) -> dict[str, Any]:
    teachers = {name: words.teachers(lessons) for name, lessons in view.lessons.items()}
    return {"name": memory.name, "here": address(memory.name), "teachers": teachers, "notice": notice}
