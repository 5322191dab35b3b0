"""What the memory pages show, for a terminal."""

from collections.abc import Sequence
from typing import Any

from rich.filesize import decimal
from rich.table import Table

from insightseg.service.catalogue import Entry
from insightseg.service.overview import failed_jobs, waiting_jobs
from insightseg.terminal import out, plain
from insightseg.web.pages import words
from insightseg.web.pages.chart import edits_chart
from insightseg.wording import count
from insightseg_core.data.insights import Insight
from insightseg_core.data.sentences import rule_sentence
from insightseg_core.memory.disagreements import find_disagreements
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.snapshots import MemoryView


def insight_json(insight: Insight) -> dict[str, Any]:
    rule = {"limits": insight.limits.to_json(), "written": insight.written and insight.written.to_json()}
    return {**vars(insight), **rule, "anchors": len(insight.anchors), "sentence": insight.sentence}


def print_insights(view: MemoryView) -> None:
    for insight in view.snapshot.insights:
        subject = f"{insight.label} {words.mistake(insight)}"
        _print(f"{insight.id}  {insight.state:<7}  {subject}; {count(insight.lessons, 'lesson')}, {_use(insight)}")
        _print(f"    {insight.text}", style="bold")
        if insight.support:
            _print(f"    {insight.support}")


def print_insight(view: MemoryView, insight: Insight) -> None:
    _print(insight.text, style="bold")
    facts = [
        ("Id", insight.id),
        ("State", insight.state),
        ("Mistake", f"{insight.label} {words.mistake(insight)}"),
        ("Support", insight.support),
        ("Acts as", rule_sentence(insight.written) if insight.written else ""),
        ("Guideline", insight.rule),
        ("Lessons", f"{insight.lessons}, with {count(len(insight.anchors), 'anchor')}"),
        ("Taught by", ", ".join(words.teachers(view.lessons[insight.id]))),
        ("Tasks", words.some(insight.tasks, 50)),
        ("Use", _use(insight)),
        *(("Reason", reason) for reason in insight.reasons[-10:]),
    ]
    _print_facts(facts)


def print_status(memory: Memory) -> None:
    view = memory.view()
    controls, chart = view.controls, edits_chart(view)
    when = f" lately, {chart.earliest:.1f} at first" if chart and chart.shaped else ", from an empty memory"
    held = count(sum(record.held for record in view.records), "episode")
    waiting = waiting_jobs(memory.database, memory.name)
    facts = [
        ("Episodes", f"{len(view.records)}, of which {len(view.counted)} count"),
        ("Edits", f"{chart.latest:.1f} an image{when}" if chart else ""),
        ("Learning", f"paused, with {held} waiting" if controls.paused else "on"),
        ("Approval", "required" if controls.require_approval else "not required"),
        ("Annotators", ", ".join(f"{name} ({n})" for name, n in words.annotators(view.records).most_common())),
        ("Excluded", ", ".join(controls.excluded)),
        *(("Renamed", f"{rename.old} to {rename.new}") for rename in controls.renames),
        ("Queue", ", ".join(f"{number} {kind}" for kind, number in waiting.items()) or "empty"),
        *(
            ("Failed", f"job {job.id}, {job.kind} {job.subject}: {job.outcome}")
            for job in failed_jobs(memory.database, memory.name)
        ),
        *(("Conflict", f"{found.summary} ({words.some(found.tasks)})") for found in find_disagreements(memory)),
    ]
    _print_facts(facts)


def print_memories(entries: Sequence[Entry]) -> None:
    if not entries:
        _print("There is no memory yet. `insightseg learn` or a connected project makes one.")
        return
    table = Table("Memory", "Projects", "Episodes", "Insights", "Size", box=None, pad_edge=False)
    table.columns[0].overflow = "fold"
    for entry in entries:
        name = f"{entry.name} (paused)" if entry.paused else entry.name
        insights = f"{entry.active} active of {entry.insights}"
        table.add_row(
            plain(name), words.some(entry.projects) or "-", str(entry.episodes), insights, decimal(entry.bytes)
        )
    out.print(table, soft_wrap=False)


def _use(insight: Insight) -> str:
    return f"fired {insight.fired}, upheld {insight.upheld}, overruled {insight.overruled}"


def _print_facts(facts: Sequence[tuple[str, str]]) -> None:
    for name, value in facts:
        if value:
            _print(f"{name:<10} {value}")


def _print(line: str, style: str | None = None) -> None:
    """Always one line, so that no text can pass for another insight."""
    out.print(plain(line).replace("\n", " "), style=style)
