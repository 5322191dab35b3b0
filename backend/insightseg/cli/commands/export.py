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
    from insightseg.service.overview import memory_of
    from insightseg.settings import Settings, open_store
    from insightseg.terminal import warn
    from insightseg_core.errors import StoreError
    from insightseg_core.memory.controls import Controls
    from insightseg_core.memory.memory import Memory

    def controls_of(uid: str) -> Controls:
        try:
            with open_store() as database:
                name = memory_of(database, uid)
                return Memory(database, name).controls() if name else Controls()
        except StoreError as error:
            warn(f"{error}; a label that was renamed in the project's memory may come out under both names")
            return Controls()

    failures = Failures()
    targets = Targets(out, images, masks, instances, yolo)
    Export(LabelStudioSettings.load(), project, targets, failures, controls_of).run(Settings.load().home)
    failures.exit_if_any()
