"""`insightseg spending`: what VLM calls have consumed."""

import json
import time
from collections import defaultdict
from dataclasses import asdict
from typing import Annotated

import typer

from insightseg.terminal import out, plain

app = typer.Typer()


@app.command()
def spending(
    memory: Annotated[str | None, typer.Option(help="Only this memory, image by image.")] = None,
    hours: Annotated[float | None, typer.Option(min=0, help="Only the last HOURS hours.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print an array, one object for each image.")] = False,
) -> None:
    """Show the calls, tokens and estimated cost of the VLM for each memory."""
    from insightseg.settings import open_store
    from insightseg.vlm import describe_usage
    from insightseg_core.agents.vlm.ledger import spent_by_image
    from insightseg_core.data.regions import Usage

    with open_store() as database:
        rows = spent_by_image(database, memory, None if hours is None else time.time() - 3600 * hours)
    if as_json:
        print(json.dumps([{"memory": name, "image": image, **asdict(usage)} for name, image, usage in rows], indent=2))
        return
    totals: dict[str, Usage] = defaultdict(Usage)
    for name, image, usage in rows:
        totals[(name or "(no memory)") if memory is None else (image or "(purged)")] += usage
    for title, usage in totals.items():
        out.print(describe_usage(usage, plain(title)))
    out.print(describe_usage(sum(totals.values(), Usage()), "Total"))
