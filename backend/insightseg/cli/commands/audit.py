from pathlib import Path
from typing import Annotated

import typer

from insightseg.cli import options

app = typer.Typer()


@app.command()
def audit(
    images: Annotated[Path | None, typer.Argument(help="A folder of images, searched to any depth.")] = None,
    annotations: Annotated[Path | None, typer.Argument(help=f"Finished labels: {options.FORMATS}.")] = None,
    project: Annotated[int | None, typer.Option(min=1, help="A Label Studio project's id, in place of files.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every finding, as an array, worst first.")] = False,
    top: Annotated[int, typer.Option(min=1, help="How many findings the table shows.")] = 20,
    out: Annotated[Path | None, typer.Option(help="Also write a page with pictures, such as audit.html.")] = None,
    memory: Annotated[
        str | None,
        typer.Option(help="Show the findings on this memory's page. Default: the project's, or `default` for files."),
    ] = None,
    labels: options.SomeLabels = None,
    complete: Annotated[
        bool, typer.Option("--complete", help="Every image is finished, however many have no annotations.")
    ] = False,
) -> None:
    """Rank finished regions by how much the rest of the data disagrees with them. No memory is changed."""
    from insightseg_core.errors import InputError

    if project is None and not (images and annotations):
        raise InputError("give IMAGES and ANNOTATIONS, or --project ID")
    if project is not None and (images or labels is not None or complete):
        raise InputError("--project audits the whole project; leave out the files, --labels and --complete")
    if out and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out writes a page, so {out} must end in .html; for JSON, redirect the output of --json")

    from insightseg.cli.audit_run import audit_command

    with audit_command(memory, out, None if as_json else top) as command:
        if images and annotations:
            command.on_files(images, annotations, labels, complete=complete)
        elif project:
            command.on_project(project)
