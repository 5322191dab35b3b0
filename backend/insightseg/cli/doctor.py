"""The checks of `insightseg doctor`. Each says what it found, or raises an error that names what to change."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from difflib import get_close_matches
from functools import partial

from dotenv import dotenv_values

from insightseg.label_studio import wiring
from insightseg.label_studio.client import LabelStudio
from insightseg.label_studio.config import parse_config
from insightseg.label_studio.fetch import ImageFetcher
from insightseg.label_studio.settings import HOW_TO_CONNECT, LabelStudioSettings
from insightseg.launcher.credentials import backend_credentials
from insightseg.service.overview import failed_jobs, memory_of
from insightseg.service.settings import ServiceSettings
from insightseg.settings import Settings, open_store
from insightseg.wording import count
from insightseg_core.errors import InputError, InsightSegError

_PREFIX = "INSIGHTSEG_"

Check = tuple[str, Callable[[], str]]


class NotSetUp(InsightSegError):
    """An optional part is absent, which is no fault."""


def checks(project: int | None, models: bool) -> Iterator[Check]:
    """Run each check before asking for the next: what Label Studio answers decides which follow."""
    yield "Settings", _settings
    yield "Database", _database
    yield "Redis", _redis
    found: list[int] = []
    yield "Label Studio", partial(_token, project, found)
    for number in found:
        yield f"Project {number}: label config", partial(_config, number)
        yield f"Project {number}: exports", partial(_exports, number)
        yield f"Project {number}: Label Studio to backend", partial(_inbound, number)
        yield f"Project {number}: backend to images", partial(_outbound, number)
        yield f"Project {number}: memory", partial(_memory, number)
    if models:
        yield "Models", _models


def _settings() -> str:
    """A misspelt name is otherwise ignored, and its default holds."""
    from insightseg.vlm import VlmSettings

    Settings.load()  # which says if `.env` cannot be read
    groups = Settings, ServiceSettings, LabelStudioSettings, VlmSettings
    known = {name for group in groups for name, field in group.model_fields.items() if not field.validation_alias}
    variables = {name.upper() for name in (*os.environ, *dotenv_values(".env", encoding="utf-8-sig"))}
    given = sorted(name.removeprefix(_PREFIX).lower() for name in variables if name.startswith(_PREFIX))
    faults = [
        f"{_PREFIX}{name.upper()} is no setting; did you mean {_PREFIX}{close.upper()}?"
        for name in given
        if name not in known
        for close in get_close_matches(name, known, 1, 0.75)
    ]
    if faults:
        raise InputError("\n".join(faults))
    return ", ".join(_PREFIX + name.upper() for name in given if name in known) or "the defaults"


def _database() -> str:
    with open_store() as database, database.write():
        return f"{database.name} is writable"


def _redis() -> str:
    if (url := ServiceSettings.load().redis_url) is None:
        raise NotSetUp("REDIS_URL is not set, so the server runs its own jobs")
    from insightseg.jobs.broker import Broker

    if not (runners := Broker(url.get_secret_value()).runners()):
        raise InputError("Redis answers, but no worker is running; start `insightseg worker`, or unset REDIS_URL")
    return f"workers: {runners}"


def _models() -> str:
    from insightseg.assembly import build_engine

    settings = Settings.load()
    with closing(settings.open_database()) as database:
        runtime = build_engine(settings, database).perception.check()
    return f"{runtime}; " + (f"the VLM {settings.vlm} is set up but was not called" if settings.vlm else "no VLM")


def _studio() -> closing[LabelStudio]:
    return closing(LabelStudioSettings.load().require_client())


def _token(project: int | None, found: list[int]) -> str:
    settings = LabelStudioSettings.load()
    if project is None and not settings.url and not settings.api_key:
        raise NotSetUp(f"only `studio` and tasks with data: or public URLs will work; for the rest, {HOW_TO_CONNECT}")
    with _studio() as studio:
        if project is None:
            found += (each.id for each in studio.projects() if wiring.is_connected(studio, each.id))
        else:
            found.append(studio.project(project).id)
        accepted = f"{studio.url} accepts the {'personal access' if studio.personal else 'legacy'} token"
    return accepted if found else f"{accepted}; no project is connected yet, so run `insightseg connect`"


def _config(project: int) -> str:
    with _studio() as studio:
        details = studio.project(project)
    config = parse_config(details.label_config)
    tools = ", ".join(dict.fromkeys(output.tool for output in config.outputs.values()))
    return f"{', '.join(config.labels)} ({tools}); rules: {len(config.policy(details.instructions).rules)}"


def _exports(project: int) -> str:
    with _studio() as studio:
        bare = parse_config(studio.project(project).label_config).lost_in_export
    if bare:
        raise InputError(
            f"with <Labels> beside <{bare[0]}>, Label Studio's COCO and YOLO exports are empty. Get the labels out "
            f"with `insightseg export --project {project} --out done.json`, and use <{bare[0]}Labels> in new projects"
        )
    return "each region carries its label, as Label Studio's exports need"


def _inbound(project: int) -> str:
    with _studio() as studio:
        if faults := list(wiring.faults(studio, project, backend_credentials())):
            raise InputError("\n".join(faults))
    return "/health and /setup answer, and the webhook is in place"


def _outbound(project: int) -> str:
    with _studio() as studio:
        config, task = parse_config(studio.project(project).label_config), next(studio.tasks(project), None)
    if task is None:
        raise NotSetUp("the project has no tasks yet")
    height, width = ImageFetcher(LabelStudioSettings.load()).picture(task, config).shape
    return f"read {task.name}, {width}x{height}"


def _memory(project: int) -> str:
    with _studio() as studio, open_store() as database:
        if (name := memory_of(database, studio.project(project).uid)) is None:
            raise NotSetUp("this database has not met the project; is it the backend's?")
        failed = len(failed_jobs(database, name))
    return f"{name}, with {count(failed, 'failed job')}; see `insights status`" if failed else name
