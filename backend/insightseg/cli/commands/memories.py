import json
from dataclasses import asdict
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def memories(as_json: Annotated[bool, typer.Option("--json", help="Print an array of objects.")] = False) -> None:
    """List the memories, with their projects and sizes."""
    from insightseg.cli.memory_output import print_memories
    from insightseg.service.catalogue import describe, memory_names
    from insightseg.settings import open_store
    from insightseg_core.memory.memory import Memory

    with open_store() as database:
        entries = [describe(Memory(database, name)) for name in memory_names(database)]
    if as_json:
        print(json.dumps([asdict(entry) for entry in entries], indent=2))
    else:
        print_memories(entries)
