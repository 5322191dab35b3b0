"""Gathers what each page shows, and renders it. Every value is escaped, and the pages have no script."""

import base64
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from insightseg.service.catalogue import Entry, describe
from insightseg.service.overview import failed_jobs, waiting_jobs
from insightseg.web.pages import words
from insightseg.web.pages.chart import edits_chart
from insightseg.wording import count
from insightseg_core.data.insights import Insight, InsightState
from insightseg_core.memory.disagreements import find_disagreements
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.steering import MAX_SENTENCE, can_merge

_LESSONS_SHOWN = 100
_FAILURES_SHOWN = 50


def address(name: str) -> str:
    return f"/memories/{quote(name, safe='')}"


_templates = Environment(
    loader=PackageLoader("insightseg.web.pages"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(words=words, counted=count, address=address, max_sentence=MAX_SENTENCE)
_templates.filters["jpeg_url"] = lambda jpeg: f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


def index_page(entries: Sequence[Entry]) -> str:
    return _render("index.html", entries=entries)


def error_page(message: str, back: str) -> str:
    return _render("error.html", message=message, back=back)


def memory_page(memory: Memory, notice: str) -> str:
    view, failed = memory.view(), failed_jobs(memory.database, memory.name)
    controls, insights = view.controls, sorted(view.snapshot.insights, key=lambda insight: -insight.lessons)
    annotators = words.annotators(view.records)
    policies = {controls.present_names(record.labels, record.origin.time) for record in view.records}
    return _render(
        "memory.html",
        **_about(memory, view, notice),
        entry=describe(memory),
        controls=controls,
        held=sum(record.held for record in view.records),
        by_state={state.value: [insight for insight in insights if insight.state is state] for state in InsightState},
        chart=edits_chart(view),
        disagreements=find_disagreements(memory),
        annotators=[(name, number) for name, number in annotators.most_common() if not controls.excludes(name)],
        labels=sorted({label for labels in policies for label in labels}),
        waiting=waiting_jobs(memory.database, memory.name),
        failed=failed[:_FAILURES_SHOWN],
        failures=len(failed),
    )


def insight_page(memory: Memory, view: MemoryView, insight: Insight, notice: str) -> str:
    return _render(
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


def _render(template: str, **values: Any) -> str:
    page = _templates.get_template(template).render(values)
    return page.encode(errors="replace").decode()  # a file's name may hold bytes that are not text
