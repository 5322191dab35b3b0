"""Running a replay from the command line, and saving its report."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from rich.table import Table
from rich.text import Text

from insightseg.batch.running import Failures, OutputError, check_writable, replacing, writing
from insightseg.terminal import out, plain, progress
from insightseg_core.data.policy import Policy
from insightseg_core.evaluation.replay import Plan, replay
from insightseg_core.evaluation.report import (
    ARMS,
    MEASURES,
    SECTIONS,
    figure_text,
    readiness_text,
    render,
    work_saved_text,
)
from insightseg_core.evaluation.statistics import analyse
from insightseg_core.formats.labelled import Example
from insightseg_core.pipeline import Engine

_START = b'{\n "engine": '


def sample(examples: Sequence[Example], limit: int | None, seed: int) -> list[Example]:
    return [examples[index] for index in sorted(np.random.default_rng(seed).permutation(len(examples))[:limit])]


def evaluate(
    engine: Engine,
    examples: Sequence[Example],
    policy: Policy,
    plan: Plan,
    title: str,
    report: Path,
    failures: Failures,
) -> None:
    with progress() as bar:
        task = bar.add_task("Replaying", total=plan.steps(len(examples)))
        replayed = replay(engine, examples, policy, plan, partial(bar.advance, task), failures.guard)
    analysis = {**analyse(replayed), "skipped": failures.messages}
    figures, page = report_paths(report)
    with replacing(figures) as file:
        json.dump(analysis, file, indent=1)
    with replacing(page) as file:
        file.write(render(replayed, analysis, title))
    headline, *reasons = work_saved_text(analysis["work_saved"])
    out.print(f"{headline}.", style="bold")
    out.print("\n".join([*reasons, ""]))
    if analysis["readiness"]:
        out.print(_readiness_table(analysis["readiness"]))
    for section, result in analysis["results"].items():
        out.print(_table(SECTIONS[section], result))
    out.print(plain(f"Wrote {page} and {figures}."))


def report_paths(report: Path) -> tuple[Path, Path]:
    """The JSON file and the page, whichever of the two was named."""
    stem = report.with_suffix("") if report.suffix.lower() in (".json", ".html") else report
    return Path(f"{stem}.json"), Path(f"{stem}.html")


def check_report(report: Path) -> None:
    """The JSON file replaces only an earlier report: a file of labels is one slip away."""
    figures, page = report_paths(report)
    check_writable(page)
    check_writable(figures)
    if figures.exists():
        with writing(figures), figures.open("rb") as file:
            if file.read(len(_START)) not in (_START, b""):
                raise OutputError(f"the report would overwrite {figures}, which is no report; choose another --out")


def _readiness_table(labels: Sequence[Mapping[str, Any]]) -> Table:
    table = Table("", "Images with no edit", "Objects found", title="Readiness", title_justify="left", box=None)
    for label in labels:
        share, detail, found = readiness_text(label)
        table.add_row(Text(plain(label["label"])), f"{share} ({detail})", found)
    return table


def _table(title: str, result: Mapping[str, Any]) -> Table:
    table = Table("", title=title, title_justify="left", box=None)
    for heading in ("No memory", "By CLS", "By patch", "Patch against none (95%)"):
        table.add_column(heading, justify="right")
    for name, heading in MEASURES.items():
        if change := result["differences"]["patch-none"].get(name):
            value, low, high = (figure_text(change[part], name, signed=True) for part in ("value", "low", "high"))
            own = (figure_text(result["arms"][arm][name]["value"], name) for arm in ARMS)
            table.add_row(heading, *own, f"{value} ({low} to {high})")
    return table
