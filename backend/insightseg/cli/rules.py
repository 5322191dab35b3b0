"""The `insights` commands for written rules and guidelines."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from insightseg.cli import options
from insightseg.cli.steering import Create, Id, open_steering, say
from insightseg.terminal import err, plain
from insightseg.wording import count
from insightseg_core.errors import InputError

if TYPE_CHECKING:
    from insightseg_core.data.policy import Policy
    from insightseg_core.memory.memory import Memory

app = typer.Typer()

_PANEL = "Rules and guidelines"
_Labels = Annotated[str | None, typer.Option(help="With --guidelines, such as Person,Car. Default: the memory's.")]


def _action(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="What to do, if not to leave the regions out")


def _limit(text: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel="Limits, which a region must all meet")


@app.command(rich_help_panel=_PANEL)
def add(
    label: Annotated[str, typer.Argument(help="The label whose regions the rule acts on.")],
    relabel_as: Annotated[str | None, _action("Give them another label.", "LABEL")] = None,
    cut_out: Annotated[str | None, _action("Erase a label or detected class from their masks.", "NAME")] = None,
    include: Annotated[str | None, _action("Add a label or detected class to their masks.", "NAME")] = None,
    find: Annotated[str | None, _action("Give the label to detected objects of a class.", "CLASS")] = None,
    smaller_than: Annotated[float | None, _limit("Its box covers less of the image.", "PERCENT")] = None,
    larger_than: Annotated[float | None, _limit("Its box covers more of the image.", "PERCENT")] = None,
    beyond_largest: Annotated[int | None, _limit("It is not among the label's N largest in the image.", "N")] = None,
    among_largest: Annotated[int | None, _limit("It is among them.", "N")] = None,
    min_count: Annotated[int | None, _limit("The image has at least N regions of the label.", "N")] = None,
    max_count: Annotated[int | None, _limit("It has at most N.", "N")] = None,
    place: Annotated[str | None, _limit("left, right, top, bottom, middle or sides.", "THIRD")] = None,
    cut_off: Annotated[bool | None, _limit("By the edge of the image.", None, "--cut-off/--not-cut-off")] = None,
    on: Annotated[str | None, _limit("It is on a label or detected class, as a rider is.", "NAME")] = None,
    inside: Annotated[str | None, _limit("It is inside the box of one.", "NAME")] = None,
    touching: Annotated[str | None, _limit("Its box touches that of one.", "NAME")] = None,
    detected_as: Annotated[str | None, _limit("The detector also takes it for a class.", "CLASS")] = None,
    negated: Annotated[
        bool | None, _limit("It is not on, inside, touching or detected as that.", None, "--not")
    ] = None,
    guideline: Annotated[str, typer.Option(help="The text of the guideline that the rule stands for.")] = "",
    replace: Annotated[str | None, typer.Option(metavar="ID", help="Make these an insight's limits instead.")] = None,
    memory: options.MemoryName = "default",
    create: Create = False,
) -> None:
    """Write a rule that acts from the next image, such as: add Person --beyond-largest 1."""
    from insightseg.service.rules import as_rule, known_labels, spelt_right
    from insightseg.settings import Settings
    from insightseg_core.data.rules import Action, read_rule, rule_fields
    from insightseg_core.memory.steering import can_limit, find_insight

    action, target = _one_of("action", relabel=relabel_as, cut_out=cut_out, include=include, find=find)
    relation, other = _one_of("relation", on=on, inside=inside, touching=touching, detected_as=detected_as)
    sizes = {"smaller_than": smaller_than, "larger_than": larger_than}
    ranks = {"beyond_largest": beyond_largest, "among_largest": among_largest}
    rest = {"min_count": min_count, "max_count": max_count, "place": place, "cut_off": cut_off}
    limits = sizes | ranks | rest | {"relation": relation, "other": other, "negated": negated or None}
    with open_steering(memory, must_exist=not (create or memory == "default")) as steering:
        if replace and not action and can_limit(old := find_insight(steering.memory.view(), replace)):
            action, target = (rule_fields(as_rule(old))[name] for name in ("action", "target"))
        rule = read_rule({"label": label, "action": action or Action.LEAVE_OUT, "target": target, **limits})
        rule = spelt_right(rule, known_labels(steering.memory), Settings.load().perception())
        if replace:
            steering.rewrite(replace, rule, guideline)
        name = replace or steering.add(rule, guideline)
        insight = find_insight(steering.memory.view(), name)
    say(f"{'Changed' if replace else 'Added'} {insight.id} ({insight.state}): {insight.sentence}")


@app.command(rich_help_panel=_PANEL)
def lift_limits(id: Id, memory: options.MemoryName = "default") -> None:
    """Let a learned insight go by its evidence again."""
    with open_steering(memory) as steering:
        steering.rewrite(id, None)
    say(f"{id} goes by its evidence again.")


@app.command("guidelines", rich_help_panel=_PANEL)
def list_guidelines(
    guidelines: options.Guidelines = None, labels: _Labels = None, memory: options.MemoryName = "default"
) -> None:
    """Say which guidelines are followed without a VLM, and which are only cited."""
    from insightseg.batch.workbench import workbench

    with workbench(memory, "") as bench:
        for use in bench.engine.guideline_uses(_policy(bench.memory, labels, guidelines), bench.memory):
            say(f"{use.status:<12}  {use.rule.text}{f' ({use.rule.label})' if use.rule.label else ''}")
            for line in (*use.followed_as, *(f"Insight {id}" for id in use.cited_by)):
                say(f"{'':<14}  {line}")


@app.command(rich_help_panel=_PANEL)
def propose(
    guidelines: options.Guidelines = None,
    labels: _Labels = None,
    vlm: Annotated[str | None, typer.Option(help="gemini, gemini:MODEL or openai:MODEL. No image is sent.")] = None,
    memory: options.MemoryName = "default",
    create: Create = False,
) -> None:
    """Have a VLM turn the guidelines into rules, in one call. They wait for your approval."""
    from insightseg.batch.workbench import workbench
    from insightseg.service.rules import spelt_right
    from insightseg.vlm import VlmSettings, build_vlm
    from insightseg_core.agents.vlm.proposing import propose_rules
    from insightseg_core.data.rules import read_rule
    from insightseg_core.memory.steering import MAX_SENTENCE, find_insight

    with (
        open_steering(memory, must_exist=not (create or memory == "default")) as steering,
        workbench(memory, vlm) as bench,
    ):
        if not bench.settings.vlm:
            raise InputError("name a VLM with --vlm or INSIGHTSEG_VLM, or write rules with `insights add`")
        policy, perception = _policy(steering.memory, labels, guidelines), bench.engine.perception
        client = build_vlm(bench.settings, VlmSettings.load(), steering.memory.database)
        names = []
        for text, fields in propose_rules(client, policy, perception.detector.classes, memory):
            try:
                rule = spelt_right(read_rule(fields), policy.labels, perception)
                names.append(steering.add(rule, text[:MAX_SENTENCE], proposed=True))
            except InputError as error:
                err.print(plain(f"A rule for {text[:80]!r} is of no use: {error}"))
        found = [find_insight(steering.memory.view(), name) for name in dict.fromkeys(names)]
        for insight in found:
            say(f"{insight.id}  {insight.state:<7}  {insight.sentence}")
        say(f"{count(len(found), 'rule')} proposed. Use one with `insights approve ID`, or on the memory's page.")


def _one_of(what: str, **given: str | None) -> tuple[str | None, str | None]:
    named = [(name, value) for name, value in given.items() if value is not None]
    if len(named) > 1:
        raise InputError(f"a rule has one {what}; add a rule for each")
    return named[0] if named else (None, None)


def _policy(memory: Memory, labels: str | None, guidelines: Path | None) -> Policy:
    from insightseg.batch.workbench import split_labels
    from insightseg.service.rules import known_labels, policy_in_use
    from insightseg_core.guidelines.reading import parse_policy, read_guidelines

    names = split_labels(labels, known_labels(memory)) if labels else known_labels(memory)
    if guidelines and not names:
        raise InputError(f"memory {memory.name!r} has no labels yet; give them with --labels")
    policy = parse_policy(names, read_guidelines(guidelines)) if guidelines else policy_in_use(memory)
    if not (policy and policy.rules):
        raise InputError(
            f"{guidelines} has no rules" if guidelines else "the memory has no guidelines; give --guidelines"
        )
    return policy
