"""The pages' addresses and forms. The server in front checks the password, Host and Origin."""

import threading
from collections.abc import Callable, Mapping, MutableMapping

from cachetools import TTLCache
from fastapi import APIRouter
from fastapi.responses import HTMLResponse, RedirectResponse, Response

from insightseg.service.catalogue import describe, memory_names
from insightseg.service.context import ServiceContext
from insightseg.service.erasing import delete_memory, purge_image
from insightseg.service.gate import Lane
from insightseg.service.overview import failed_jobs, retry_job
from insightseg.service.rules import known_labels, spelt_right
from insightseg.settings import Settings
from insightseg.web.pages import views, words
from insightseg.web.pages.pictures import marked_picture
from insightseg.web.pages.rendering import address
from insightseg.web.pages.routing import Form, NotFound, PageRoute, memory_finder
from insightseg_core.data.rules import WrittenRule, read_rule
from insightseg_core.errors import InputError
from insightseg_core.memory.markdown import to_markdown
from insightseg_core.memory.memory import Memory
from insightseg_core.memory.steering import Steering, find_insight
from insightseg_core.previewing import preview_retirement

_DOUBLE_CLICK_SECONDS = 60
_NOTICES = {
    "edit": "The sentence is saved.",
    "reset": "The insight has its own sentence again.",
    "add": "The rule is added, and acts from the next prediction.",
    "limit": "The limits are saved. Predictions follow them while the insight is active.",
    "unlimit": "The insight goes by its evidence again.",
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


def build_router(context: ServiceContext) -> APIRouter:
    router = APIRouter(prefix="/memories", route_class=PageRoute)
    database, engine, memory_of = context.database, context.engine, memory_finder(context.database)
    erased: MutableMapping[tuple[str, ...], bool] = TTLCache(100, _DOUBLE_CLICK_SECONDS)
    erasing = threading.Lock()

    def erase_once(what: tuple[str, ...], erase: Callable[[], object]) -> None:
        """The second request of a double click finds nothing left to erase, which is no error."""
        with erasing:
            try:
                erase()
            except InputError:
                if what not in erased:
                    raise
            erased[what] = True

    def notice(memory: Memory, done: str, insight: str) -> str:
        edited = done in ("edit", "reset") and next((it for it in memory.snapshot().insights if it.id == insight), None)
        effect = words.after_editing(edited, reads_sentences=engine.reads_sentences) if edited else ""
        return f"{_NOTICES.get(done, '')} {effect}".strip()

    def rule_in(memory: Memory, form: Mapping[str, str]) -> WrittenRule:
        return spelt_right(read_rule(form), known_labels(memory), engine.perception)

    @router.get("")
    def index() -> Response:
        return HTMLResponse(views.index_page([describe(memory_of(name)) for name in memory_names(database)]))

    @router.get("/{name}")
    def memory_page(name: str, done: str = "", insight: str = "") -> Response:
        memory = memory_of(name)
        return HTMLResponse(views.memory_page(engine, memory, notice(memory, done, insight)))

    @router.get("/{name}/insights.md")
    def markdown(name: str) -> Response:
        text = to_markdown(memory_of(name).snapshot().insights)
        return Response(text, media_type="text/markdown", headers={"Content-Disposition": "attachment"})

    @router.get("/{name}/insights/{insight}")
    def insight_page(name: str, insight: str, done: str = "") -> Response:
        memory = memory_of(name)
        view = memory.view()
        found = find_insight(view, insight)
        return HTMLResponse(views.insight_page(memory, view, found, notice(memory, done, found.id)))

    @router.get("/{name}/insights/{insight}/preview")
    def preview(name: str, insight: str) -> Response:
        memory = memory_of(name)
        found = find_insight(memory.view(), insight)
        with context.gate.slot(Lane.LESSON):
            changes = preview_retirement(engine, memory, found)
        return HTMLResponse(views.retirement_page(memory, found, changes, reads_sentences=engine.reads_sentences))

    @router.get("/{name}/picture.jpg")
    def picture(name: str, episode: str = "", correction: str = "", region: str = "", whole: str = "") -> Response:
        found = memory_of(name).episode(episode) if "\0" not in episode else None
        numbers = (int(text) if text.isdecimal() and len(text) < 10 else None for text in (correction, region))
        if not (found and (jpeg := marked_picture(found, *numbers, whole=bool(whole)))):
            raise NotFound("there is no such picture")
        return Response(jpeg, media_type="image/jpeg")

    @router.post("/{name}/rules")
    def add_rule(name: str, form: Form) -> Response:
        memory = memory_of(name)
        added = Steering(memory).add(rule_in(memory, form), form.get("guideline", ""))
        return RedirectResponse(f"{address(name)}?done=add#insight-{added}", 303)

    @router.post("/{name}/insights/{insight}/{action}")
    def steer_insight(name: str, insight: str, action: str, form: Form) -> Response:
        steering = Steering(memory_of(name))
        found = find_insight(steering.memory.view(), insight).id
        actions: dict[str, Callable[[], object]] = {
            "edit": lambda: steering.edit(found, form.get("text", " ")),
            "reset": lambda: steering.edit(found, ""),
            "limit": lambda: steering.rewrite(found, rule_in(steering.memory, form)),
            "unlimit": lambda: steering.rewrite(found, None),
            "merge": lambda: steering.merge(found, [form.get("other", "")]),
            "split": lambda: steering.split(found),
            "retire": lambda: steering.retire(found),
            "restore": lambda: steering.restore(found),
            "approve": lambda: steering.approve(found),
        }
        _run(actions, action)
        found = find_insight(steering.memory.view(), found).id  # it may have joined others that are treated alike
        page = (
            f"/insights/{found}?done={action}" if "stay" in form else f"?done={action}&insight={found}#insight-{found}"
        )
        return RedirectResponse(address(name) + page, 303)

    @router.post("/{name}/delete")
    def delete(name: str, form: Form) -> Response:
        if form.get("name") != name:
            raise InputError("deleting a memory cannot be undone: type its name to confirm it")
        erase_once((name,), lambda: delete_memory(memory_of(name), Settings.load().home))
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
            "purge": lambda: erase_once((name, form.get("task", "")), lambda: _purge(steering, form)),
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
