"""The arguments that `label`, `learn` and `evaluate` share. Quick to import."""

from pathlib import Path
from typing import Annotated

import typer

Images = Annotated[Path, typer.Argument(help="A folder of images, searched to any depth, or one image.")]
Annotations = Annotated[Path, typer.Argument(help="Finished labels: COCO instances or a Label Studio JSON export.")]
Guidelines = Annotated[Path | None, typer.Option(help="The labelling rules, as Markdown, plain text or HTML.")]
SomeLabels = Annotated[str | None, typer.Option(help="Use only these labels, such as Person,Car. Default: all.")]
MemoryName = Annotated[str, typer.Option(help="The name of the memory.")]
Vlm = Annotated[str | None, typer.Option(help="gemini, gemini:MODEL or openai:MODEL. Images are sent to it.")]
Refine = Annotated[bool, typer.Option("--refine", help="Let the VLM's Supervisor check and fix each prediction.")]
