from pathlib import Path
from typing import Annotated

import typer

from insightseg.cli import options

app = typer.Typer()


@app.command()
def export(
    project: Annotated[int, typer.Option(min=1, help="The project's id in Label Studio.")],
    out: Annotated[Path, typer.Option(help="The COCO file to write.")],
    images: Annotated[Path | None, options.also("A folder for the images themselves.")] = None,
    masks: options.Masks = None,
    instances: options.Instances = None,
    yolo: Annotated[Path | None, options.also("A folder for a YOLO data set, with images and a split.")] = None,
) -> None:
    """Write the finished labels of a Label Studio project as COCO instances, whichever control drew them."""
    from insightseg.batch.exporting import Export, Targets
    from insightseg.batch.running import Failures
    from insightseg.label_studio.settings import LabelStudioSettings
    from insightseg.settings import Settings

    failures = Failures()
    targets = Targets(out, images, masks, instances, yolo)
    Export(LabelStudioSettings.load(), project, targets, failures).run(Settings.load().home)
    failures.exit_if_any()
