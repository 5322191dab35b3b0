"""The arguments that the commands on files share. Quick to import."""

from pathlib import Path
from typing import Annotated

import typer


def also(text: str) -> object:
    return typer.Option(help=text, rich_help_panel="More outputs")


Images = Annotated[Path, typer.Argument(help="A folder of images, searched to any depth, or one image.")]
FORMATS = "COCO instances, a Label Studio JSON export, a data.yaml, or a folder of masks, YOLO or LabelMe files"
Annotations = Annotated[Path, typer.Argument(help=f"Finished labels: {FORMATS}.")]
Guidelines = Annotated[Path | None, typer.Option(help="The labelling rules, as Markdown, plain text or HTML.")]
SomeLabels = Annotated[
    str | None,
    typer.Option(
        help="Use only these labels, such as Person,Car. Default: all. Where no file names the classes of masks or "
        "YOLO files, these do, in order."
    ),
]
Complete = Annotated[
    bool,
    typer.Option(
        "--complete",
        help="The file is finished: an image with no annotations holds nothing to label, and an unused category is "
        "nowhere. Default: both are left out.",
    ),
]
Masks = Annotated[Path | None, also("A folder for PNG masks, in which a pixel is its label's number.")]
Instances = Annotated[Path | None, also("A folder for PNG masks, in which a pixel is its region's number.")]
MemoryName = Annotated[str, typer.Option(help="The name of the memory.")]
Vlm = Annotated[str | None, typer.Option(help="gemini, gemini:MODEL or openai:MODEL. Images are sent to it.")]
Refine = Annotated[bool, typer.Option("--refine", help="Let the VLM's Supervisor check and fix each prediction.")]
