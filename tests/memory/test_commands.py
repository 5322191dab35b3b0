import json

from insightseg_core.data.insights import InsightState
from insightseg_core.memory.memory import Memory
from tests.memory.making import POSTERS, RIDERS, added, deleted, insight, redrawn, teach, view
from tests.memory.sample import attach_project


def test_nothing_taught_yet(run):
    assert json.loads(run("insights", "list", "--json")) == []
    assert "no memory yet" in run("memories")
    assert "no memory 'default'" in run("insights", "pause", status=1)


def test_list_and_show(run, memory, tmp_path):
    riders, _ = teach(memory, deleted("a", 1, note="on a bike", rule="No cyclists.", task="12"), added("b", 2))
    teach(memory, redrawn("c", 3, riders.id, teacher="ben"))
    listed = json.loads(run("insights", "list", "--json"))
    assert len(listed) == 3
    assert listed[0].items() >= {"id": riders.id, "text": RIDERS, "kind": "false", "overruled": 1, "anchors": 1}.items()
    assert json.loads(run("insights", "show", riders.id[:6], "--json")) == listed[0]
    assert f"{riders.id}  active   person was not wanted; 1 lesson, fired 1" in run("insights", "list")
    shown = run("insights", "show", riders.id, "--crops", "crops")
    assert all(fact in shown for fact in (RIDERS, "No cyclists.", "on a bike", "ann", "12", "overruled 1"))
    assert (tmp_path / f"crops/{riders.id}-1.jpg").read_bytes() == memory.crop(riders.anchors[0].lesson)


def test_steering_an_insight(run, memory):
    riders, posters = teach(memory, deleted("a", 1), deleted("b", 2, POSTERS))
    run("insights", "edit", riders.id, "No cyclists.")
    run("insights", "merge", riders.id, posters.id)
    run("insights", "retire", posters.id)
    assert [(each.text, each.state) for each in memory.snapshot().insights] == [("No cyclists.", InsightState.RETIRED)]
    assert "restore it instead" in run("insights", "approve", riders.id, status=1)
    assert "at least 4 characters" in run("insights", "show", riders.id[:3], status=1)
    run("insights", "split", riders.id)
    run("insights", "restore", posters.id)
    assert [each.state for each in memory.snapshot().insights] == [InsightState.RETIRED, InsightState.ACTIVE]
    assert "no insight 'abcdef'" in run("insights", "retire", posters.id, "abcdef", status=1)
    assert insight(memory, posters.id).state is InsightState.ACTIVE


def test_writing_a_rule_and_changing_limits(run, memory):
    said = run("insights", "add", "person", "--beyond-largest", "1", "--not-cut-off")
    assert "that are not the largest in the image and are not cut off by the edge" in said
    (written,) = memory.snapshot().insights
    (learned, _) = teach(memory, deleted("a", 1))
    assert "no label 'persn'" in run("insights", "add", "persn", "--cut-off", status=1)
    assert "one relation" in run("insights", "add", "person", "--on", "a", "--inside", "b", status=1)
    for name in (written.id, learned.id):
        assert "span under 0.5%" in run("insights", "add", "Person", "--smaller-than", "0.5", "--replace", name)
    assert "Predictions will not change" in run("insights", "edit", learned.id, "No specks.")
    assert "Acts as    Do not label person regions that span under 0.5%" in run("insights", "show", learned.id)
    run("insights", "lift-limits", learned.id)
    assert "retire it instead" in run("insights", "lift-limits", written.id, status=1)
    assert [it.id for it in memory.snapshot().written_rules] == [written.id]


def test_a_team_leads_controls(run, database):
    memory, flag = Memory(database, "team"), ("--memory", "team")
    teach(memory, deleted("a", 1), added("b", 2, teacher="ben", image="a"))
    attach_project(database, "team")
    assert "choose with --memory from: team" in run("insights", "pause", "--memory", "taem", status=1)
    assert "Conflict   On the same image, ben labelled" in run("insights", "status", *flag)
    for command in ["require-approval"], ["pause"], ["exclude", "ben"], ["rename-label", "person", "walker"]:
        run("insights", *command, *flag)
    teach(memory, deleted("c", 3, POSTERS))
    status = run("insights", "status", *flag)
    assert all(fact in status for fact in ("paused, with 1 episode", "person to walker", "1 predict", "damaged image"))
    assert run("memories").split()[5:10] == ["team", "(paused)", "3", "3", "1"]

    for command in ["resume"], ["include", "ben"], ["retry"]:
        run("insights", *command, *flag)
    assert [each.state for each in memory.snapshot().insights] == [
        InsightState.ACTIVE,
        InsightState.ACTIVE,
        InsightState.PENDING,
    ]
    run("insights", "approve", memory.snapshot().insights[-1].id, *flag)
    run("insights", "require-approval", "off", *flag)
    assert "1 learn, 1 predict" in run("insights", "status", *flag)
    assert "no failed job 7" in run("insights", "retry", "7", *flag, status=1)
    assert "Episodes erased: 2" in run("insights", "purge", "a", "--yes", *flag)
    (entry,) = json.loads(run("memories", "--json"))
    assert entry.items() >= {"name": "team", "projects": [3], "episodes": 1, "active": 1, "paused": False}.items()


def test_deleting_a_memory_forgets_its_projects(run, database):
    teach(Memory(database, "team"), deleted("a", 1))
    attach_project(database, "team")
    assert "with 1 episode" in run("insights", "delete", "--memory", "team", "--yes")
    assert json.loads(run("memories", "--json")) == []


def test_export_and_import(run, memory, tmp_path):
    teach(memory, deleted("a", 1), added("b", 2))
    run("insights", "export", "memory.zip")
    assert "--force" in run("insights", "export", "memory.zip", status=1)
    assert "memory.zip/m.zip: File exists" in run("insights", "export", "memory.zip/m.zip", status=1)
    assert "writes text" in run("insights", "export", "other.zip", "--markdown", status=1)
    run("insights", "export", "new/folder/m.zip")
    assert "--merge" in run("insights", "import", "memory.zip", status=1)
    assert "absent.zip: No such file" in run("insights", "import", "absent.zip", status=1)
    run("insights", "import", "new/folder/m.zip", "--memory", "copy", "--trust")
    assert view(Memory(memory.database, "copy")) == view(memory)
    teach(memory, deleted("c", 3, "Leave such a part at the top out of the person mask."))
    run("insights", "export", "rules.md")
    run("insights", "export", "rules.txt")
    assert "such a part" not in (tmp_path / "rules.txt").read_text() == (tmp_path / "rules.md").read_text()
    assert f"- {RIDERS}\n" in (tmp_path / "rules.md").read_text() == run("insights", "export", "--markdown")
    assert "rules.md is not a whole export" in run("insights", "import", "rules.md", "--memory", "other", status=1)


def test_text_stays_text_in_a_terminal(run, database):
    text = "[bold]a[/bold] :smile: \x1b]0;title\x07 \udce9\nnext"
    memory = Memory(database, "[red]name")
    label = text.partition(" \x1b")[0]  # a label may hold no control character
    (found,) = teach(memory, deleted("a", 1, text, label, text, labels=(label,), teacher=text, task=text))
    for command in ["list"], ["show", found.id], ["export", "--markdown"]:
        printed = run("insights", *command, "--memory", memory.name)
        assert "[bold]a[/bold] :smile:" in printed.replace("\\", "")
        assert not [code for code in ("\x1b", "\x07", "\nnext") if code in printed]
    assert "[red]name" in run("memories")
    assert json.loads(run("insights", "list", "--json", "--memory", memory.name))[0]["text"] == text
