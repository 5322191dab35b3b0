from pathlib import Path
from typing import Annotated

import typer

from insightseg.files import options

app = typer.Typer()


def _also(text: str) -> object:
    return typer.Option(help=text, rich_help_panel="More outputs")


@app.command()
def label(
    images: options.Images,
    labels: Annotated[str, typer.Option(help="What to label, such as Person,Car.")],
    out: Annotated[Path, typer.Option(help="The COCO file to write.")],
    guidelines: options.Guidelines = None,
    memory: options.MemoryName = "default",
    vlm: options.Vlm = None,
    refine: options.Refine = False,
    masks: Annotated[Path | None, _also("A folder for PNG masks, in which a pixel is its label's number.")] = None,
    yolo: Annotated[Path | None, _also("A folder for YOLO segmentation labels.")] = None,
    overlays: Annotated[Path | None, _also("A folder for pictures with the regions drawn in.")] = None,
    label_studio: Annotated[Path | None, _also("A JSON file of pre-labelled tasks for Label Studio to import.")] = None,
    label_config: Annotated[Path | None, _also("For --label-studio: the project's labelling config, as XML.")] = None,
    image_url: Annotated[str | None, _also("For --label-studio: the address of IMAGES, such as s3://bucket/a.")] = None,
) -> None:
    """Pre-label a folder or one file, and write COCO instances. Run again after a stop, it resumes."""
    from insightseg.files.batch import Failures
    from insightseg.files.labelling import Labelling, Outputs
    from insightseg.files.per_image import Folders
    from insightseg.files.tasks_file import TasksFile
    from insightseg.files.workbench import read_policy, split_labels, workbench
    from insightseg_core.errors import InputError
    from insightseg_core.labelled import ImageFolder

    if not label_studio and (label_config or image_url):
        raise InputError("--label-config and --image-url describe the file that --label-studio writes; give that too")
    policy, folder = read_policy(split_labels(labels), guidelines), ImageFolder(images)
    written = [path.resolve() for path in (out, label_studio) if path]
    read = {path.resolve() for path in (images, guidelines, label_config) if path}
    if len(set(written) - read) < len(written):
        raise InputError("--out and --label-studio each need a file of their own, which is none of the inputs")
    tasks = TasksFile(label_studio, policy.labels, label_config, image_url) if label_studio else None
    outputs = Outputs(out, tasks, Folders(masks, yolo, overlays))
    failures = Failures()
    with workbench(memory, vlm, refine=refine) as bench:
        Labelling(bench, policy, outputs, refine=refine).run(folder, failures)
    failures.exit_if_any()
