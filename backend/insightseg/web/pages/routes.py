"""The pages' addresses and forms. The server in front checks the password, Host and Origin."""

from collections.abc import Callable, Mapping

from fastapi import APIRouter
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from insightseg.service.catalogue import describe, memory_names
from insightseg.service.erasing import delete_memory, purge_image
from insightseg.service.overview import failed_jobs, retry_job
from insightseg.settings import Settings
from insightseg.web.pages import views
from insightseg.web.pages.rendering import address
from insightseg.web.pages.routing import Form, NotFound, PageRoute, memory_finder
from insightseg_core.errors import InputError
from insightseg_core.memory.database import Database
from insightseg_core.memory.markdown import to_markdown
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering, find_insight

_NOTICES = {
    "edit": "The sentence is saved.",
    "merge": "The insights are merged.",
    "split": "The merge is undone.",
    "retire": "The insight is retired, and no longer steers predictions.",
    "restore": "The insight is active again.",
    "approve": "The insight is approved.",
    "pause": "Learning is paused.",
    "resume": "Learning has resumed.",
    "require-approval": "New insights now wait for approval.",
    "waive-approval": "Insights are now used at once. Those that were pending wait again if you require approval.",
    "exclude": "That annotator's episodes no longer count.",
    "include": "That annotator's episodes count again.",
    "rename-label": "The label is renamed. Rename it in the project's labelling config too.",
    "purge": "The image is purged, with all that came from it.",
    "retry": "The job is queued again.",
    "retry-all": "The failed jobs are queued again.",
}


def build_router(database: Database) -> APIRouter:
    router = APIRouter(prefix="/memories", route_class=PageRoute)

    memory_of = memory_finder(database)

    @router.get("")
    def index() -> Response:
        return HTMLResponse(views.index_page([describe(memory_of(name)) for name in memory_names(database)]))

    @router.get("/{name}")
    def memory_page(name: str, done: str = "") -> Response:
        return HTMLResponse(views.memory_page(memory_of(name), _NOTICES.get(done, "")))

    @router.get("/{name}/insights.md")
    def markdown(name: str) -> Response:
        text = to_markdown(memory_of(name).snapshot().insights)
        return Response(text, media_type="text/markdown", headers={"Content-Disposition": "attachment"})

    @router.get("/{name}/insights/{insight}")
    def insight_page(name: str, insight: str, done: str = "") -> Response:
        view = memory_of(name).view()
        found = find_insight(view, insight)
        return HTMLResponse(views.insight_page(memory_of(name), view, found, _NOTICES.get(done, "")))

    @router.get("/{name}/crops/{lesson}.jpg")
    def crop(name: str, lesson: str) -> Response:
        if not (lesson.isalnum() and (jpeg := memory_of(name).crop(lesson))):
            raise NotFound("there is no such crop")
        return Response(jpeg, media_type="image/jpeg")

    @router.post("/{name}/insights/{insight}/{action}")
    def steer_insight(name: str, insight: str, action: str, form: Form) -> Response:
        steering = Steering(memory_of(name))
        found = find_insight(steering.memory.view(), insight).id
        actions: dict[str, Callable[[], object]] = {
            "edit": lambda: steering.edit(found, form.get("text", "")),
            "merge": lambda: steering.merge(found, [form.get("other", "")]),
            "split": lambda: steering.split(found),
            "retire": lambda: steering.retire(found),
            "restore": lambda: steering.restore(found),
            "approve": lambda: steering.approve(found),
        }
        _run(actions, action)
        page = f"/insights/{found}?done={action}" if "stay" in form else f"?done={action}#insight-{found}"
        return RedirectResponse(address(name) + page, 303)

    @router.post("/{name}/delete")
    def delete(name: str, form: Form) -> Response:
        memory = memory_of(name)
        if form.get("name") != name:
            raise InputError("deleting a memory cannot be undone: type its name to confirm it")
        delete_memory(memory, Settings.load().home)
        return RedirectResponse("/memories", 303)

    @router.post("/{name}/{action}")
    def steer_memory(name: str, action: str, form: Form) -> Response:
        memory = memory_of(name)
        steering = Steering(memory)
        actions: dict[str, Callable[[], object]] = {
            "pause": lambda: steering.pause(True),
            "resume": lambda: steering.pause(False),
            "require-approval": lambda: steering.require_approval(True),
            "waive-approval": lambda: steering.require_approval(False),
            "exclude": lambda: steering.exclude(form.get("teacher", "")),
            "include": lambda: steering.include(form.get("teacher", "")),
            "rename-label": lambda: steering.rename_label(form.get("old", ""), form.get("new", "")),
            "purge": lambda: _purge(steering, form),
            "retry": lambda: _retry(memory, form.get("job", "")),
            "retry-all": lambda: [retry_job(database, name, job.id) for job in failed_jobs(database, name)],
        }
        _run(actions, action)
        return RedirectResponse(f"{address(name)}?done={action}", 303)

    return router


def _run(actions: Mapping[str, Callable[[], object]], action: str) -> None:
    if action not in actions:
        raise NotFound(f"there is no action {action!r}")
    actions[action]()


def _purge(steering: Steering, form: Mapping[str, str]) -> None:
    if "sure" not in form:
        raise InputError("a purge cannot be undone: tick the box to confirm it")
    purge_image(steering.memory, Settings.load().home, steering.find_image(form.get("task", "").strip()))


def _retry(memory: Memory, job: str) -> None:
    if not (job.isdecimal() and len(job) < 20 and retry_job(memory.database, memory.name, int(job))):
        raise InputError("that job is not among the failed ones any more")
