"""The entry point: gathers the commands and turns expected failures into one line."""

import importlib
import pkgutil
import sys

import typer

from insightseg.cli import commands
from insightseg.terminal import print_error
from insightseg_core.errors import InsightSegError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Pre-label images with masks, and stop repeating a mistake once it is corrected.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for module in pkgutil.iter_modules(commands.__path__):
        app.add_typer(importlib.import_module(f"{commands.__name__}.{module.name}").app)
    return app


def main() -> None:
    try:
        build_app()()
    except InsightSegError as error:
        print_error(error)
        sys.exit(1)
