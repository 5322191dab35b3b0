"""Gathers what each page shows."""

from collections.abc import Sequence
from typing import Any

from insightseg.service.catalogue import Entry, describe
from insightseg.service.overview import failed_jobs, waiting_jobs
from insightseg.service.rules import as_rule, known_labels, policy_in_use
from insightseg.web.pages import words
from insightseg.web.pages.pictures import Figure, figures, predicted_picture
from insightseg.web.pages.progress import progress_of
from insightseg.web.pages.rendering import address, render
from insightseg_core.data.insights import Insight, InsightState
from insightseg_core.data.rules import rule_fields
from insightseg_core.memory.disagreements import find_disagreements
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.snapshots import MemoryView
from insightseg_core.memory.steering import can_limit, can_merge
from insightseg_core.pipeline import Engine
from insightseg_core.previewing import Change

_LESSONS_SHOWN = 100
_FAILURES_SHOWN = 50
_GUIDELINES_SHOWN = 200


def index_page(entries: Sequence[Entry]) -> str:
    return render("index.html", entries=entries)


def memory_page(engine: Engine, memory: Memory, notice: str) -> str:
    view, failed = memory.view(), failed_jobs(memory.database, memory.name)
    controls, insights = view.controls, sorted(view.snapshot.insights, key=lambda insight: -insight.lessons)
    annotators = words.annotators(view.records)
    policy = policy_in_use(memory)
    return render(
        "memory.html",
        **_about(memory, view, notice, insights),
        guidelines=engine.guideline_uses(policy, memory)[:_GUIDELINES_SHOWN] if policy else [],
        more_guidelines=max(len(policy.rules) - _GUIDELINES_SHOWN, 0) if policy else 0,
        reads_sentences=engine.reads_sentences,
        entry=describe(memory),
        controls=controls,
        held=sum(record.held for record in view.records),
        by_state={state.value: [insight for insight in insights if insight.state is state] for state in InsightState},
        **progress_of(view),
        disagreements=find_disagreements(memory),
        annotators=[(name, number) for name, number in annotators.most_common() if not controls.excludes(name)],
        waiting=waiting_jobs(memory.database, memory.name),
        failed=failed[:_FAILURES_SHOWN],
        failures=len(failed),
    )


def insight_page(memory: Memory, view: MemoryView, insight: Insight, notice: str) -> str:
    return render(
        "insight.html",
        **_about(memory, view, notice, [insight]),
        form=rule_fields(as_rule(insight)) if can_limit(insight) else None,
        insight=insight,
        lessons=[(it, Figure.of(it)) for it in view.lessons[insight.id][::-1][:_LESSONS_SHOWN]],
        merged=view.decided[insight.id].merged,
        edited=bool(view.decided[insight.id].text),
        siblings=[other for other in view.snapshot.insights if can_merge(insight, other)],
        overruled_in=[record.origin for record, counts in view.firings[insight.id] if counts.overruled][::-1],
    )


def retirement_page(
    memory: Memory, insight: Insight, changes: Sequence[Change] | None, *, reads_sentences: bool
) -> str:
    shown = [
        (it, *(predicted_picture(it.episode, side, it.boxes) for side in (it.before, it.after)))
        for it in changes or ()
        if it
    ]
    view = memory.view()
    return render(
        "retire.html",
        **_about(memory, view, "", ()),
        insight=insight,
        tried=None if changes is None else len(changes),
        reads_sentences=reads_sentences,
        changes=shown,
        retrains=bool(view.snapshot.adapters_id) and insight.teaches,
    )


def _about(memory: Memory, view: MemoryView, notice: str, shown: Sequence[Insight]) -> dict[str, Any]:
    return {
        "name": memory.name,
        "here": address(memory.name),
        "notice": notice,
        "labels": known_labels(memory),
        "teachers": {it.id: words.teachers(view.lessons[it.id]) for it in shown},
        "figures": {it.id: figures(view, it) for it in shown},
    }
