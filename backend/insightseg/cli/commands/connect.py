from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def connect(
    project: Annotated[int, typer.Option(help="The id in the project's address, /projects/ID.")],
    backend_url: Annotated[str, typer.Option(help="The address of `insightseg serve`, as Label Studio sees it.")],
    memory: Annotated[str | None, typer.Option(help="The memory from now on. At first, the project's own.")] = None,
) -> None:
    """Wire an existing Label Studio project to the backend. Run it again after a change of address or password."""
    from insightseg.label_studio import wiring
    from insightseg.label_studio.config import parse_config
    from insightseg.label_studio.settings import LabelStudioSettings
    from insightseg.launcher.credentials import backend_credentials
    from insightseg.service.overview import memory_of
    from insightseg.settings import open_store
    from insightseg.terminal import out, plain
    from insightseg_core.memory.memory import check_name

    studio = LabelStudioSettings.load().require_client()
    connected = wiring.connect(studio, project, backend_url, memory and check_name(memory), backend_credentials())
    labels = ", ".join(parse_config(connected.label_config).labels)
    out.print(plain(f'Connected "{connected.title}" ({labels}). Open {studio.url}/projects/{project}'))
    if not memory:
        with open_store() as database:
            memory = memory_of(database, connected.uid)
    if memory:
        out.print(plain(f"It learns into the memory {memory}."))
