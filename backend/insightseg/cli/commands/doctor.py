from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def doctor(
    project: Annotated[int | None, typer.Option(help="A Label Studio project's id. Default: all connected.")] = None,
    models: Annotated[bool, typer.Option(help="Load and run the models, downloading them if need be.")] = True,
) -> None:
    """Check a set-up and name what to change. Run it where the backend runs, with the same settings."""
    from insightseg.cli.doctor import NotSetUp, checks
    from insightseg.terminal import out, plain
    from insightseg_core.errors import InsightSegError

    failed = False
    for name, check in checks(project, models):
        try:
            verdict, style, detail = "ok", "green", check()
        except NotSetUp as absent:
            verdict, style, detail = "--", "dim", str(absent)
        except InsightSegError as error:
            verdict, style, detail, failed = "FAIL", "red", str(error), True
        out.print(f"{verdict:<5}", style=style, end="")
        out.print(plain(f"{name}: {detail}").replace("\n", "\n     "))
    raise typer.Exit(int(failed))
