from pathlib import Path
from typing import Annotated, Literal

import typer

from insightseg.cli import options

app = typer.Typer()


@app.command()
def studio(
    images: Annotated[Path | None, typer.Argument(help="A folder of images, or one. Default: sample photos.")] = None,
    labels: Annotated[str | None, typer.Option(help="What to label, such as Person,Car.")] = None,
    annotations: Annotated[Path | None, typer.Option(help=f"Labels to go on from: {options.FORMATS}.")] = None,
    complete: options.Complete = False,
    guidelines: options.Guidelines = None,
    memory: Annotated[str | None, typer.Option(help="The memory to use. Default: one of the project's own.")] = None,
    control: Annotated[
        Literal["brush", "bitmask", "polygon", "rectangle"] | None,
        typer.Option(help="How regions are drawn. Default: as last time, or brush, with polygons for crowds."),
    ] = None,
    vlm: options.Vlm = None,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="Label Studio's. Default: 8080 if free.")] = None,
    backend_port: Annotated[int | None, typer.Option(min=1, max=65535, help="Default: 9090 if free.")] = None,
) -> None:
    """Start Label Studio and the backend, with a connected project of your images. Run again, it resumes."""
    from insightseg.batch.workbench import split_labels
    from insightseg.launcher.loading import read_finished
    from insightseg.launcher.run import StudioOptions, run_studio
    from insightseg.settings import Settings

    settings = Settings.load(vlm=vlm)
    finished = read_finished(images, annotations, labels, complete=complete) if annotations else None
    names = split_labels(labels, finished.dataset.labels if finished else ()) if labels is not None else ()
    run_studio(settings, StudioOptions(images, names, guidelines, memory, control, port, backend_port, finished))
