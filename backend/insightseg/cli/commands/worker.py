from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def worker(
    vlm: Annotated[str | None, typer.Option(help="gemini, gemini:MODEL or openai:MODEL, as for the server.")] = None,
) -> None:
    """Run the backend's jobs through RQ: lessons first, then batch work. Needs REDIS_URL."""
    from insightseg.settings import Settings
    from insightseg.web.run import run_job_runner

    run_job_runner(Settings.load(vlm=vlm))
