from pathlib import Path
from typing import Annotated

import typer

from insightseg.terminal import out, plain
from insightseg.wording import count
from insightseg_core.errors import InputError

app = typer.Typer()


@app.command()
def backup(
    file: Annotated[Path, typer.Argument(help="Where to write it.")],
    force: Annotated[bool, typer.Option("--force", help="Overwrite the file.")] = False,
) -> None:
    """Copy the whole database, SQLite or PostgreSQL, into one file. The backend may be running."""
    from insightseg.service.backups import back_up
    from insightseg.service.catalogue import memory_names
    from insightseg.settings import open_store

    with open_store() as database:
        if not memory_names(database):  # an empty backup would pass for a good one until it is needed
            raise InputError(f"{database.name} holds no memory; is it the backend's database?")
        if file.exists() and database.is_sqlite and file.samefile(str(database.engine.url.database)):
            raise InputError(f"{file} is the database itself; choose another name")
        if file.exists() and not force:
            raise InputError(f"{file} exists; choose another name, or overwrite it with --force")
        out.print(plain(f"Wrote {file}, with {count(back_up(database, file), 'episode')} from {database.name}."))


@app.command()
def restore(
    file: Annotated[Path, typer.Argument(help="A file that `insightseg backup` wrote.")],
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
) -> None:
    """Replace the whole database by a backup. Stop every server and worker first."""
    from insightseg.service import backups
    from insightseg.settings import Settings, open_store

    if not file.is_file():
        raise InputError(f"{file}: no such file")
    with open_store() as database:
        if (held := backups.count_episodes(database)) and not yes:
            typer.confirm(plain(f"Replace {database.name}, which has {count(held, 'episode')}?"), abort=True)
        restored = backups.restore(file, database, Settings.load().home)
        out.print(plain(f"Restored {count(restored, 'episode')} into {database.name}."))
