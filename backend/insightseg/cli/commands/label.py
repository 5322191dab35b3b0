from pathlib import Path
from typing import Annotated

import typer

from insightseg.cli import options
from insightseg.cli.options import also

app = typer.Typer()


@app.command()
def label(
    images: options.Images,
    labels: Annotated[str, typer.Option(help='What to label, such as Person,Car. Quote a comma: "shirt, blouse".')],
    out: Annotated[Path, typer.Option(help="The COCO file to write.")],
    guidelines: options.Guidelines = None,
    memory: options.MemoryName = "default",
    vlm: options.Vlm = None,
    refine: options.Refine = False,
    masks: options.Masks = None,
    instances: options.Instances = None,
    yolo: Annotated[Path | None, also("A folder for YOLO segmentation labels.")] = None,
    overlays: Annotated[Path | None, also("A folder for pictures with the regions drawn in.")] = None,
    label_studio: Annotated[Path | None, also("A JSON file of pre-labelled tasks for Label Studio to import.")] = None,
    label_config: Annotated[Path | None, also("For --label-studio: the project's labelling config, as XML.")] = None,
    image_url: Annotated[str | None, also("For --label-studio: the address of IMAGES, such as s3://bucket/a.")] = None,
) -> None:
    """Pre-label a folder or one file, and write COCO instances. Run again after a stop, it resumes."""
    from insightseg.batch.labelling import WRITER, Labelling, Outputs, known_labels
    from insightseg.batch.per_image import Folders
    from insightseg.batch.running import Failures
    from insightseg.batch.tasks_file import TasksFile, read_config
    from insightseg.batch.workbench import read_policy, split_labels, workbench
    from insightseg_core.errors import InputError
    from insightseg_core.formats.labelled import ImageFolder

    if not label_studio and (label_config or image_url):
        raise InputError("--label-config and --image-url describe the file that --label-studio writes; give that too")
    folder = ImageFolder(images)
    written = [path.resolve() for path in (out, label_studio) if path]
    read = {path.resolve() for path in (images, guidelines, label_config) if path}
    if len(set(written) - read) < len(written):
        raise InputError("--out and --label-studio each need a file of their own, which is none of the inputs")
    config = read_config(label_config) if label_config else None
    failures = Failures()
    with workbench(memory, vlm, refine=refine) as bench:
        known = [*known_labels(bench.memory), *(config.labels if config else ())]
        policy = read_policy(split_labels(labels, known), guidelines)
        bench.report_rules(policy)
        tasks = TasksFile(label_studio, WRITER, policy.labels, config, image_url) if label_studio else None
        outputs = Outputs(out, tasks, Folders(WRITER, masks, instances, yolo, overlays))
        Labelling(bench, policy, outputs, refine=refine).run(folder, failures)
    failures.exit_if_any()
