"""What the routes of every page share: forms, finding a memory, and showing an expected failure as a page."""

from collections.abc import Callable, Coroutine
from functools import cache, partial
from typing import Annotated, Any
from urllib.parse import parse_qsl

from fastapi import Depends, Request
from fastapi.responses import HTMLResponse, Response
from fastapi.routing import APIRoute

from insightseg.service.catalogue import memory_names
from insightseg.web.pages.rendering import address, render
from insightseg_core.errors import InputError, InsightSegError
from insightseg_core.memory.database import Database
from insightseg_core.memory.memory import Memory

_POLICY = "default-src 'none'; img-src 'self' data:; style-src 'unsafe-inline'; form-action 'self'; base-uri 'none'"


class NotFound(InputError):
    pass


class PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def guarded(request: Request) -> Response:
            try:
                response = await handle(request)
            except InsightSegError as error:
                status = 404 if isinstance(error, NotFound) else 400 if isinstance(error, InputError) else 503
                back = address(request.path_params["name"]) if status == 400 else "/memories"
                response = HTMLResponse(render("error.html", message=str(error), back=back), status)
            response.headers["Content-Security-Policy"] = _POLICY
            response.headers["Cache-Control"] = "no-store"  # a purged crop leaves no copy in the browser
            return response

        return guarded


async def _read_form(request: Request) -> dict[str, str]:
    return dict(parse_qsl((await request.body()).decode(errors="replace")))


Form = Annotated[dict[str, str], Depends(_read_form)]


def memory_finder(database: Database) -> Callable[[str], Memory]:
    """Opens each memory once, and only those that exist."""
    opened = cache(partial(Memory, database))

    def memory_of(name: str) -> Memory:
        if name not in memory_names(database):
            raise NotFound(f"there is no memory {name!r}")
        return opened(name)

    return memory_of
