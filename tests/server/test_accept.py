"""`accept` on real Label Studio."""

import pytest
from typer.testing import CliRunner

from insightseg.cli.commands import accept as command_module
from insightseg.label_studio.messages import Annotation
from insightseg.label_studio.unseen import NOTE, as_annotation
from insightseg.service import posting
from insightseg.service.accepting import Undoing, undo
from insightseg.service.projects import Projects
from insightseg_core.data.regions import Prediction
from insightseg_core.errors import InputError
from insightseg_core.pipeline import Engine
from tests.server.messages import ELSEWHERE, WANTED, boxes, drawn, scene
from tests.support.fakes import ORANGE, SHAPE


def run(*options):
    return CliRunner().invoke(command_module.app, list(map(str, options)), catch_exceptions=False).stdout


def test_accepting_marking_editing_and_undoing(team, backend, monkeypatch):
    def accept(*options):
        return run("--project", team.project, *options)

    def annotations(ids):
        return {task.id: task.annotations for task in team.studio.client.tasks(team.project, ids=ids)}

    def made():
        return {task: found[0] for task, found in annotations(pending).items() if found}

    with pytest.raises(InputError, match="no predictions for its present labels"):
        accept("--max-error", "50%")
    team.connect(backend)
    ids = team.add(*(scene(seed, unwanted=False) for seed in range(11)))
    checked, pending, drafted = ids[:5], ids[5:10], ids[10]
    team.add(scene(11, (ORANGE, ELSEWHERE)))
    team.retrieve_predictions()
    backend.rest()
    for task in team.studio.client.tasks(team.project, ids=checked):
        team.studio.annotate(task.id, task.predictions[-1].result)
    team.studio.call("POST", f"/api/tasks/{drafted}/drafts", json={"result": drawn(WANTED)})
    backend.rest()
    memory = backend.memory(team.project)

    said = accept("--max-error", "5%")
    assert "nothing can be accepted. People have checked 5" in said and "at least 59" in said and "supports 46%" in said
    counts = "accepted, 1 left for people at random, 1 too doubtful, 1 skipped or being labelled"
    options = "--max-error", "50%", "--leave", "0.1%"
    assert f"7 unlabelled tasks; 4 would be {counts}" in accept(*options, "--dry-run")
    monkeypatch.setattr(Projects, "version_holds", lambda *_: False)  # as after a change that no job has followed
    with monkeypatch.context() as changed:
        changed.setattr(Engine, "predict", lambda *_: Prediction(SHAPE).with_risk(0))
        assert "0 accepted, 1 too doubtful, 5 with an outdated prediction" in accept(*options)
    assert made() == {}
    assert f"4 {counts}" in accept(*options)
    assert f"0 {counts}" in accept(*options)
    accepted = made()
    assert [(boxes(it.result), it.unseen) for it in accepted.values()] == [([WANTED], True)] * 4
    assert all(NOTE in it.result[0]["meta"]["text"][0] for it in accepted.values())
    team.start_training()
    backend.rest()
    assert len(memory.origins()) == 5

    edited, *_ = accepted.values()
    (left,) = set(pending) - accepted.keys()
    (before,) = team.studio.client.task(team.project, left).predictions
    monkeypatch.setattr(posting, "_SAME_SCORE", 0)
    body = {"result": edited.result + drawn(ELSEWHERE), "lead_time": 3}
    team.studio.call("PATCH", f"/api/annotations/{edited.id}/", json=body)
    backend.rest()
    assert backend.corrections(team.project) == [[]] * 5 + [["missed"]]
    (after,) = team.studio.client.task(team.project, left).predictions
    assert after.result == before.result and after.score != before.score
    assert "checked 6 predictions here, of which 1 needed an edit" in accept(*options)
    assert "3 accepted annotations would be removed; 1 kept" in accept("--undo", "--dry-run")
    assert len(made()) == 4
    assert "3 accepted annotations removed; 1 kept" in accept("--undo")
    assert [it.id for it in made().values()] == [edited.id]
    assert all(annotations(checked).values())


def test_undo_keeps_what_people_do_while_it_runs(team):
    studio, result = team.studio, [{**entry, "score": 0.9} for entry in drawn(WANTED)]
    ids = team.add_scenes(5)
    for task in ids:
        studio.client.create_annotation(task, {**as_annotation("3.1", task, 0, result), "parent_prediction": None})
    read = list(studio.client.tasks(team.project, ids=ids))
    saved, starred, drafted, deleted, _ = read
    studio.call("PATCH", f"/api/annotations/{saved.annotations[0].id}/", json={"result": [], "lead_time": 3})
    studio.call("PATCH", f"/api/annotations/{starred.annotations[0].id}/", json={"ground_truth": True})
    studio.call("POST", f"/api/tasks/{drafted.id}/drafts", json={"result": []})
    studio.call("DELETE", f"/api/tasks/{deleted.id}/")

    done = [what for task in read for what in undo(studio.client, team.project, task, dry_run=False)]
    assert done == [Undoing.EDITED, Undoing.EDITED, Undoing.IN_HAND, Undoing.REMOVED]
    assert [len(task.annotations) for task in studio.client.tasks(team.project, ids=ids)] == [1, 1, 1, 0]


@pytest.mark.parametrize("result", [[], [{**entry, "score": 0.9} for entry in drawn(WANTED)]])
def test_an_accepted_annotation_is_unseen_until_it_is_saved_or_changed(result):
    body = {**as_annotation("3.1", 1, 2, result), "parent_prediction": None}  # the prediction may be deleted
    assert not Annotation.parse(body).reviewed
    renamed = [{**entry, "value": {**entry["value"], "brushlabels": ["walker"]}} for entry in body["result"]]
    assert not Annotation.parse({**body, "result": renamed}).reviewed
    assert Annotation.parse({**body, "lead_time": 2}).reviewed
    assert Annotation.parse({**body, "result": drawn(ELSEWHERE)}).reviewed


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "either --max-error"),
        (["--max-error", "5%", "--undo"], "either --max-error"),
        *((["--max-error", text], "written as 5% or 0.05") for text in ("5", "0%", "100%", "nan", "few", "")),
        (["--max-error", "5%", "--leave", "0"], "--leave takes a share"),
        (["--max-error", "0.05"], "LABEL_STUDIO_URL"),
    ],
)
def test_refusals(settings, options, cause):
    with pytest.raises(InputError, match=cause):
        run("--project", 1, *options)
