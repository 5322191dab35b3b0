from typing import Annotated

import typer

from insightseg.cli import options

app = typer.Typer()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Any address but loopback needs INSIGHTSEG_PASSWORD.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535)] = 9090,
    vlm: options.Vlm = None,
) -> None:
    """Run the ML backend for Label Studio."""
    from insightseg.settings import Settings
    from insightseg.web.run import run_server

    run_server(Settings.load(vlm=vlm), host, port)
