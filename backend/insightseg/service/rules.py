"""Checking a rule's words against a memory's labels and the detector's classes, for the page and the commands."""

from collections.abc import Sequence
from contextlib import suppress

from sqlalchemy import select

from insightseg.label_studio.config import parse_config
from insightseg.service.schema import migrate, projects
from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.insights import Insight
from insightseg_core.data.policy import Policy, label_key
from insightseg_core.data.rules import WrittenRule
from insightseg_core.errors import InputError
from insightseg_core.learning.matching import names_meant
from insightseg_core.memory.memory import Memory
from insightseg_core.models.detectors import NO_CLASS
from insightseg_core.models.perception import Perception


def policy_in_use(memory: Memory) -> Policy | None:
    """That of the memory's newest project, or else of its latest episode."""
    if found := _project_policies(memory):
        return found[-1]
    episodes = (memory.episode(record.origin.key) for record in reversed(memory.view().records))
    return next((episode.policy for episode in episodes if episode), None)


def known_labels(memory: Memory) -> list[str]:
    """Of its episodes and its projects, under their present names."""
    view = memory.view()
    policies = {view.controls.present_names(record.labels, record.origin.time) for record in view.records}
    policies |= {view.controls.present_names(it.labels, float("inf")) for it in _project_policies(memory)}
    return sorted({label for labels in policies for label in labels})


def spelt_right(rule: WrittenRule, labels: Sequence[str], perception: Perception) -> WrittenRule:
    """A misspelt word would make a rule that silently never acts. With no `labels` known, any label will do."""
    spellings = {label_key(label): label for label in labels}
    for label in (rule.label, rule.subject) if labels else ():
        if label_key(label) not in spellings:
            raise InputError(f"there is no label {label!r}; the labels are: {', '.join(labels)}")
    own = {*spellings, label_key(rule.label), label_key(rule.subject)}
    finds = rule.thing if rule.kind is CorrectionKind.MISSED else None
    for word in filter(None, (rule.thing, rule.limits.other)):
        if (word is finds or label_key(word) not in own) and not names_meant(word, perception.detector.classes):
            classes = ", ".join(sorted(set(perception.detector.classes) - {NO_CLASS}))
            which = "not" if word is finds else f"neither a label ({', '.join(labels) or 'none is known yet'}) nor"
            raise InputError(f"{word!r} is {which} one of the detector's classes: {classes}")
    return rule.renamed(lambda word: spellings.get(label_key(word), word))


def as_rule(insight: Insight) -> WrittenRule:
    """What its limits would come to if they were binding."""
    return insight.written or WrittenRule(insight.kind, insight.label, insight.limits, insight.previous_label)


def _project_policies(memory: Memory) -> list[Policy]:
    own = select(projects.c.config, projects.c.instructions).where(projects.c.memory == memory.name)
    with migrate(memory.database).read() as connection:
        rows = connection.execute(own.order_by(projects.c.number)).all()
    policies = []
    for config, instructions in rows:
        with suppress(InputError):  # a project whose config is yet to come, or has no control that is supported
            policies.append(parse_config(config).policy(instructions or ""))
    return policies
