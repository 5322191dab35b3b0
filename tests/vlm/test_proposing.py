import json

from tests.files.support import run, write  # noqa: F401


def test_one_call_turns_guidelines_into_rules_that_wait_for_approval(server, vlm, run):  # noqa: F811
    write("rules.md", b"- Label only the subject.\n- Leave bags out of the mask.\n- Skip anyone on a dragon.")
    unset = {"smaller_than": 0, "place": "any", "cut_off": "any", "relation": "any", "other": "", "negated": False}
    rules = [
        {"rule": 1, "label": "Person", "action": "leave_out", "target": "", "beyond_largest": 1},
        {"rule": 2, "label": "Person", "action": "cut_out", "target": "handbag"},
        {"rule": 3, "label": "Person", "action": "leave_out", "relation": "on", "other": "dragon"},
    ]
    server.script("rules", {"rules": [unset | rule for rule in rules]})
    given = "--guidelines", "rules.md", "--labels", "Person"
    said = run("insights", "propose", *given, "--vlm", vlm)
    (call,) = server.of("rules")
    assert (call.images, call.data["classes"]) == ([], ["person", "car", "handbag"])
    assert "2 rules proposed" in said.out and "'dragon' is neither" in said.err
    listed = json.loads(run("insights", "list", "--json").out)
    assert [(it["state"], it["text"], it["rule"]) for it in listed] == [
        ("pending", "Do not label Person regions that are not the largest in the image.", "Label only the subject."),
        ("pending", "Leave a handbag out of the Person mask.", "Leave bags out of the mask."),
    ]
    run("insights", "approve", listed[0]["id"])
    lines = run("insights", "guidelines", *given).out.splitlines()
    assert [line[:12].strip() for line in lines if line[0] != " "] == ["followed", "not followed", "not followed"]
