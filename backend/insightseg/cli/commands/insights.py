from __future__ import annotations

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from insightseg.cli import rules
from insightseg.cli.options import MemoryName
from insightseg.cli.steering import Create, Id, open_steering, say
from insightseg.terminal import err, plain, progress
from insightseg.wording import count
from insightseg_core.errors import InputError

app = typer.Typer()
insights = typer.Typer(help="Read and steer a memory.", no_args_is_help=True)
app.add_typer(insights, name="insights")
insights.add_typer(rules.app)

_CONTROLS = "A team lead's controls"

Ids = Annotated[list[str], typer.Argument(help="Insights' ids.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Annotator = Annotated[str, typer.Argument(help="An e-mail address, or as `insights status` lists them.")]


class Switch(StrEnum):
    ON = "on"
    OFF = "off"


@insights.command("list")
def list_insights(memory: MemoryName = "default", as_json: Json = False) -> None:
    """List the insights, in every state."""
    from insightseg.cli.memory_output import insight_json, print_insights
    from insightseg.service.catalogue import memory_names

    with open_steering(memory, must_exist=False) as steering:
        view = steering.memory.view()
        if not view.snapshot.insights:
            if idle := len(view.records) - len(view.counted):
                hint = f" Of its episodes, {idle:,} do not count; see `insights status`."
            else:
                others = [name for name in memory_names(steering.memory.database) if name != memory]
                hint = f" Choose another with --memory: {', '.join(others)}" if others else ""
            err.print(plain(f"Memory {memory!r} has no insights.{hint}"))
    if as_json:
        print(json.dumps([insight_json(insight) for insight in view.snapshot.insights], indent=2))
    else:
        print_insights(view)


@insights.command()
def show(
    id: Id,
    memory: MemoryName = "default",
    as_json: Json = False,
    crops: Annotated[Path | None, typer.Option(help="Write its anchors' crops into this folder.")] = None,
) -> None:
    """Show one insight: its sentence, teachers, tasks and counts."""
    from insightseg.cli.memory_output import insight_json, print_insight
    from insightseg_core.memory.steering import find_insight

    with open_steering(memory) as steering:
        view = steering.memory.view()
        insight = find_insight(view, id)
        for number, anchor in enumerate(insight.anchors, 1):
            if crops:
                _write(crops / f"{insight.id}-{number}.jpg", steering.memory.crop(anchor.lesson))
    if as_json:
        print(json.dumps(insight_json(insight), indent=2))
    else:
        print_insight(view, insight)


@insights.command()
def edit(
    id: Id,
    text: Annotated[str, typer.Argument(help="The new sentence. An empty one undoes earlier edits.")],
    memory: MemoryName = "default",
) -> None:
    """Change an insight's sentence."""
    from insightseg.settings import Settings
    from insightseg.web.pages.words import after_editing
    from insightseg_core.memory.steering import find_insight

    with open_steering(memory) as steering:
        steering.edit(id, text)
        insight, settings = find_insight(steering.memory.view(), id), Settings.load()
    effect = after_editing(insight, reads_sentences=bool(settings.vlm) and settings.vlm_role == "all")
    say(f"Edited {id}. {effect}" if text else f"{id} has its own sentence again. {effect}")


@insights.command()
def merge(id: Id, others: Ids, memory: MemoryName = "default") -> None:
    """Fold other insights into the first, which keeps its sentence and state."""
    with open_steering(memory) as steering:
        steering.merge(id, others)
    say(f"Merged {', '.join(others)} into {id}.")


@insights.command()
def split(id: Id, memory: MemoryName = "default") -> None:
    """Undo the merges that made an insight."""
    with open_steering(memory) as steering:
        steering.split(id)
    say(f"Split {id}.")


@insights.command()
def retire(ids: Ids, memory: MemoryName = "default") -> None:
    """Stop insights from steering predictions."""
    with open_steering(memory) as steering:
        steering.retire(*ids)
    say(f"Retired {', '.join(ids)}.")


@insights.command()
def restore(ids: Ids, memory: MemoryName = "default") -> None:
    """Make retired or stale insights active again."""
    with open_steering(memory) as steering:
        steering.restore(*ids)
    say(f"Restored {', '.join(ids)}.")


@insights.command()
def approve(ids: Ids, memory: MemoryName = "default") -> None:
    """Let pending insights steer predictions."""
    with open_steering(memory) as steering:
        steering.approve(*ids)
    say(f"Approved {', '.join(ids)}.")


@insights.command()
def status(memory: MemoryName = "default") -> None:
    """Show edits per image, the controls, the queue, failed jobs and where annotators contradict each other."""
    from insightseg.cli.memory_output import print_status

    with open_steering(memory) as steering:
        print_status(steering.memory)


@insights.command("export")
def export(
    file: Annotated[
        Path | None, typer.Argument(help="Where to write. Markdown is printed if this is left out.")
    ] = None,
    memory: MemoryName = "default",
    markdown: Annotated[bool, typer.Option("--markdown", help="Only the sentences, as for .md and .txt.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
) -> None:
    """Write the whole memory, images included, to one file; or its insights as Markdown."""
    from insightseg_core.memory.markdown import to_markdown
    from insightseg_core.memory.transfer import export_memory

    if file and markdown and file.suffix.lower() == ".zip":
        raise InputError(f"--markdown writes text, not {file.name}; leave it out to export the whole memory")
    if file and file.exists() and not force:
        raise InputError(f"{file} exists; choose another name, or overwrite it with --force")
    with open_steering(memory) as steering:
        if file is None:
            if not markdown:
                raise InputError("name the file to write, or give --markdown")
            print(to_markdown(steering.memory.snapshot().insights), end="")
        elif markdown or file.suffix.lower() in (".md", ".markdown", ".txt"):
            _write(file, to_markdown(steering.memory.snapshot().insights).encode())
            say(f"Wrote the active insights to {file}.")
        else:
            with progress() as bar:
                task = bar.add_task("Exporting")
                number = export_memory(steering.memory, file, lambda done, n: bar.update(task, completed=done, total=n))
            say(f"Episodes written to {file}, with their images: {number}.")


@insights.command("import")
def import_(
    file: Annotated[Path, typer.Argument(help="A file that `insights export` wrote.")],
    memory: MemoryName = "default",
    merge: Annotated[bool, typer.Option("--merge", help="Add to a memory that already has episodes.")] = False,
    recompute: Annotated[
        bool, typer.Option("--recompute/--trust", help="Derive the evidence from the images, or use the file's own.")
    ] = True,
) -> None:
    """Read an exported memory."""
    from insightseg_core.memory.transfer import import_memory

    with open_steering(memory, must_exist=False) as steering, progress() as bar:
        task = bar.add_task("Checking and importing")
        number = import_memory(
            steering.memory,
            file,
            merge=merge,
            recompute=recompute,
            report=lambda done, n: bar.update(task, completed=done, total=n),
        )
    later = " Their evidence will be derived from their images when the memory is first used." * (
        recompute and number > 0
    )
    say(f"Episodes imported into memory {memory!r}: {number}.{later}")


@insights.command(rich_help_panel=_CONTROLS)
def pause(memory: MemoryName = "default", create: Create = False) -> None:
    """Pause learning. Annotations are still stored, and count once it resumes."""
    with open_steering(memory, must_exist=not create) as steering:
        steering.pause(True)
    say("Learning is paused.")


@insights.command(rich_help_panel=_CONTROLS)
def resume(memory: MemoryName = "default") -> None:
    """Resume learning."""
    with open_steering(memory) as steering:
        steering.pause(False)
    say("Learning has resumed.")


@insights.command(rich_help_panel=_CONTROLS)
def require_approval(
    switch: Annotated[Switch, typer.Argument()] = Switch.ON, memory: MemoryName = "default", create: Create = False
) -> None:
    """Keep new insights out of use until they are approved."""
    with open_steering(memory, must_exist=not create) as steering:
        steering.require_approval(switch is Switch.ON)
    off = "Insights are used at once. Those that were pending wait again if you switch approval on."
    say("New insights wait for approval." if switch is Switch.ON else off)


@insights.command(rich_help_panel=_CONTROLS)
def exclude(annotator: Annotator, memory: MemoryName = "default") -> None:
    """Stop counting an annotator's episodes, past and future."""
    with open_steering(memory) as steering:
        number = steering.exclude(annotator)
    say(f"Excluded {annotator}. Their episodes so far: {number or 'none, so check the name in `insights status`'}.")


@insights.command(rich_help_panel=_CONTROLS)
def include(annotator: Annotator, memory: MemoryName = "default") -> None:
    """Count an excluded annotator's episodes again."""
    with open_steering(memory) as steering:
        steering.include(annotator)
    say(f"Included {annotator}.")


@insights.command(rich_help_panel=_CONTROLS)
def rename_label(old: str, new: str, memory: MemoryName = "default") -> None:
    """Rename a label, keeping its lessons."""
    with open_steering(memory) as steering:
        steering.rename_label(old, new)
    say(f"Renamed {old} to {new}. Use the new name in the labelling config or --labels too.")


@insights.command(rich_help_panel=_CONTROLS)
def purge(
    image: Annotated[str, typer.Argument(help="The image's file, or its task as `insights show` lists it.")],
    memory: MemoryName = "default",
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Erase an image with all that came from it, and never learn from it again."""
    from insightseg.service.erasing import purge_image
    from insightseg.settings import Settings
    from insightseg_core.data.images import SUFFIXES, read_picture

    with open_steering(memory) as steering:
        is_file = Path(image).suffix.lower() in SUFFIXES and Path(image).is_file()
        digest = read_picture(image).digest if is_file else steering.find_image(image)
        if not yes:
            typer.confirm(plain(f"Purge {image} from memory {memory!r}? This cannot be undone"), abort=True)
        number = purge_image(steering.memory, Settings.load().home, digest)
    say(f"Purged {image}. Episodes erased: {number}.")


@insights.command(rich_help_panel=_CONTROLS)
def delete(
    memory: Annotated[str, typer.Option(help="The name of the memory.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Erase a whole memory: its images, lessons and decisions, and what was served to its projects."""
    from insightseg.service.erasing import delete_memory
    from insightseg.settings import Settings

    with open_steering(memory) as steering:
        held = count(len(steering.memory.origins()), "episode")
        if not yes:
            typer.confirm(plain(f"Delete memory {memory!r}, which has {held}? This cannot be undone"), abort=True)
        delete_memory(steering.memory, Settings.load().home)
    say(f"Deleted memory {memory!r}, with {held}. A project that is still connected to it starts anew.")


@insights.command(rich_help_panel=_CONTROLS)
def retry(
    jobs: Annotated[list[int] | None, typer.Argument(help="As `insights status` lists them. Default: all.")] = None,
    memory: MemoryName = "default",
) -> None:
    """Queue failed jobs again."""
    from insightseg.service.overview import failed_jobs, retry_job

    with open_steering(memory) as steering:
        database = steering.memory.database
        chosen = jobs or [job.id for job in failed_jobs(database, memory)]
        if unknown := [str(job) for job in chosen if not retry_job(database, memory, job)]:
            raise InputError(f"memory {memory!r} has no failed job {', '.join(unknown)}")
    say(f"Jobs queued again: {len(chosen)}.")


def _write(file: Path, data: bytes) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
