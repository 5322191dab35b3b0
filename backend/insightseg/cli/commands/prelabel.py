from __future__ import annotations

import logging
import re
import signal
import time
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from insightseg.cli import options
from insightseg.terminal import err, out, plain, print_error, progress, warn
from insightseg.wording import count
from insightseg_core.errors import InputError

if TYPE_CHECKING:
    from insightseg.service.prelabelling import Batch

app = typer.Typer()

_MOST_IDS = 1_000_000


@app.command()
def prelabel(
    project: Annotated[int, typer.Option(min=1, help="The project's id in Label Studio.")],
    view: Annotated[int | None, typer.Option(min=1, help="Only the tasks of this Data Manager tab.")] = None,
    tasks: Annotated[str | None, typer.Option(help="Only these task ids, such as 3,8,20-40.")] = None,
    memory: Annotated[str | None, typer.Option(help="The memory that the project uses from now on.")] = None,
    vlm: options.Vlm = None,
    refine: options.Refine = False,
    redo: Annotated[bool, typer.Option("--redo", help="Also predict tasks that count as up to date.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the tasks, and change nothing.")] = False,
) -> None:
    """Give the unlabelled tasks of a Label Studio project a prediction. Run it again to resume."""
    ids = None if tasks is None else _parse_ids(tasks)

    from insightseg.service.orders import PredictOptions
    from insightseg.service.prelabelling import Batch
    from insightseg.service.service import Service
    from insightseg.settings import Settings
    from insightseg.vlm import describe_usage, spent

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    logging.getLogger("insightseg.jobs.runner").setLevel(logging.ERROR)  # the summary names each failure
    started = time.time()
    with closing(Service.open(Settings.load(vlm=vlm))) as service:
        batch = Batch(
            service, project, memory, PredictOptions(prelabel=True, refine=refine, redo=redo), dry_run=dry_run
        )
        if not batch.shows_predictions:
            warn(f"Label All Tasks will not show predictions until you run `insightseg connect --project {project}`")
        selected = batch.select(view, ids)
        with progress() as bars:
            for _ in bars.track(batch.plan(selected), len(selected), description="Reading tasks"):
                pass
        try:
            if batch.wanted and not dry_run:
                _run(batch)
        finally:
            _summarise(batch, len(selected), dry_run, time.time() - started)
            if service.context.has_vlm and batch.project and not dry_run:
                out.print(describe_usage(spent(service.context.database, batch.project.memory, since=started)))
    if batch.summary.failures:
        raise typer.Exit(1)


def _run(batch: Batch) -> None:
    runners = batch.job_runners()
    with err.status("Training the adapters, if they are due (a few minutes on a CPU)"):
        batch.train_adapters()
    with progress() as bars, closing(batch.run()) as steps:
        bar = bars.add_task(
            f"Predicting on {count(runners, 'worker')}" if runners else "Predicting", total=len(batch.wanted)
        )
        for ended in steps:
            bars.update(bar, completed=ended)


def _summarise(batch: Batch, selected: int, dry_run: bool, seconds: float) -> None:
    summary = batch.summary
    for failure in summary.failures:
        print_error(failure)
    counts = {"would be predicted": len(batch.wanted)} if dry_run else {"posted": 0}
    counts |= summary.outcomes
    if summary.failures:
        counts["failed"] = len(summary.failures)
    parts = ", ".join(f"{number} {what}" for what, number in counts.items())
    out.print(f"{plain(batch.title)}: {count(selected, 'task')}; {parts} ({seconds:.0f} s)")


def _parse_ids(text: str) -> list[int]:
    ids: list[int] = []
    for part in text.replace(",", " ").split() or [text]:
        match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not span:
            raise InputError(f"--tasks takes ids and ranges, such as 3,8,20-40; {part!r} is neither")
        if len(ids) + len(span) > _MOST_IDS:
            raise InputError(f"--tasks names over {_MOST_IDS:,} ids; leave it out to pre-label the whole project")
        ids += span
    return ids
