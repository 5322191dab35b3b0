from __future__ import annotations

from collections import Counter
from contextlib import closing
from typing import TYPE_CHECKING, Annotated

import typer

from insightseg.terminal import out, plain, print_error, progress
from insightseg.wording import count
from insightseg_core.errors import InputError

if TYPE_CHECKING:
    from collections.abc import Sequence

    from insightseg.label_studio.client import LabelStudio
    from insightseg.service.context import ServiceContext
    from insightseg_core.evaluation.acceptance import Checked

app = typer.Typer()

_LEAST_SHARE = 0.001
_IDS_SHOWN = 30


@app.command()
def accept(
    project: Annotated[int, typer.Option(min=1, help="The project's id in Label Studio.")],
    max_error: Annotated[
        str | None, typer.Option(help="The share of accepted images that may need an edit, such as 5%.")
    ] = None,
    leave: Annotated[str, typer.Option(help="The share of those images that is left for people to check.")] = "10%",
    undo: Annotated[bool, typer.Option("--undo", help="Delete what was accepted and nobody has saved since.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count the tasks, and change none.")] = False,
) -> None:
    """Turn into annotations, unseen, the predictions for which the project's own record supports a bound on errors."""
    if undo == (max_error is not None):
        raise InputError("give either --max-error, such as --max-error 5%, or --undo")
    bound, share = max_error is not None and _parse_share("--max-error", max_error), _parse_share("--leave", leave)

    from insightseg.label_studio.settings import HOW_TO_CONNECT
    from insightseg.service.service import Service

    with closing(Service.open()) as service:
        if (studio := service.context.studio) is None:
            raise InputError(HOW_TO_CONNECT)
        if bound:
            _accept(service.context, studio, project, bound, share, dry_run)
        else:
            _undo(studio, project, dry_run)


def _accept(
    context: ServiceContext, studio: LabelStudio, project: int, max_error: float, share: float, dry_run: bool
) -> None:
    from insightseg.service.accepting import Acceptance, Verdict
    from insightseg_core.evaluation.acceptance import CONFIDENCE, find_limit

    acceptance = Acceptance(context, studio, project)
    if (limit := find_limit(acceptance.record, max_error)) is None:
        out.print(f"{plain(acceptance.title)}: nothing can be accepted. {_why_not(acceptance.record, max_error)}")
        return
    out.print(
        f"Of the {count(limit.images, 'least doubtful prediction')} that people checked, {limit.wrong} needed an edit. "
        f"At {CONFIDENCE:.0%} confidence, at most {limit.bound:.1%} of such predictions do."
    )
    ids, verdicts, failed = studio.task_ids(project, unlabelled=True), dict[int, Verdict](), 0
    with progress() as bars:
        for task in bars.track(studio.tasks(project, ids=ids), len(ids), description="Reading tasks"):
            try:
                verdicts[task.id] = acceptance.judge(task, limit)
            except InputError as error:
                print_error(error)
                failed += 1
    safe = [task for task, verdict in verdicts.items() if verdict is Verdict.SAFE]
    sampled = acceptance.sampled(safe, share)
    counts = Counter(Verdict.SAMPLED if task in sampled else verdict for task, verdict in verdicts.items())
    try:
        if not dry_run:
            counts[Verdict.SAFE], chosen = 0, [task for task in safe if task not in sampled]
            with progress() as bars:
                for number in bars.track(chosen, description="Accepting"):
                    counts[acceptance.accept(number)] += 1
    finally:
        parts = [f"{counts[Verdict.SAFE]} {'would be ' * dry_run}accepted"]
        parts += [f"{counts[it]} {it}" for it in Verdict if counts[it] and it is not Verdict.SAFE]
        parts += [f"{failed} failed"] * bool(failed)
        out.print(f"{plain(acceptance.title)}: {count(len(ids), 'unlabelled task')}; {', '.join(parts)}")
    if sampled:
        shown = ", ".join(map(str, sorted(sampled)[:_IDS_SHOWN])) + " and more" * (len(sampled) > _IDS_SHOWN)
        out.print(
            f"Left at random, so that the bound stays measured: {'task' if len(sampled) == 1 else 'tasks'} {shown}."
        )
    if counts[Verdict.OUTDATED] or counts[Verdict.UNPREDICTED]:
        out.print(f"`insightseg prelabel --project {project}` brings predictions up to date.")
    if counts[Verdict.SAFE] and not dry_run:
        out.print(f"To take this back: `insightseg accept --project {project} --undo`.")
    if failed:
        raise typer.Exit(1)


def _why_not(record: Sequence[Checked], max_error: float) -> str:
    from insightseg_core.evaluation.acceptance import find_limit, least_images

    wrong, needed = sum(image.wrong for image in record), least_images(max_error)
    reason = f"People have checked {count(len(record), 'prediction')} here, of which {wrong} needed an edit. "
    if len(record) < needed:
        reason += f"A bound of {100 * max_error:g}% takes at least {needed:,} that needed none."
    else:
        reason += f"Not even the least doubtful support a bound of {100 * max_error:g}%."
    looser = (percent for percent in range(int(100 * max_error) + 1, 51) if find_limit(record, percent / 100))
    return f"{reason} The record supports {percent}%." if (percent := next(looser, None)) else reason


def _undo(studio: LabelStudio, project: int, dry_run: bool) -> None:
    from insightseg.service.accepting import Undoing, undo

    title, ids = studio.project(project).title, studio.task_ids(project, annotated=True)
    counts: Counter[Undoing] = Counter()
    try:
        with progress() as bars:
            for task in bars.track(studio.tasks(project, ids=ids), len(ids), description="Reading tasks"):
                counts.update(undo(studio, project, task, dry_run=dry_run))
    finally:
        parts = [f"{count(counts.pop(Undoing.REMOVED, 0), 'accepted annotation')} {'would be ' * dry_run}removed"]
        out.print(f"{plain(title)}: {'; '.join([*parts, *(f'{number} {what}' for what, number in counts.items())])}")


def _parse_share(option: str, text: str) -> float:
    number = text.strip().removesuffix("%")
    try:
        share = float(number) / (1 if number == text.strip() else 100)
    except ValueError:
        share = 0
    if not _LEAST_SHARE <= share < 1:
        raise InputError(f"{option} takes a share from 0.1% to under 100%, written as 5% or 0.05; {text!r} is none")
    return share
