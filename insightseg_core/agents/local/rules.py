"""The little of written guidelines that a detector can follow without a VLM: exclusions, as written rules."""

import re
from collections.abc import Sequence
from functools import lru_cache

from insightseg_core.data.corrections import CorrectionKind
from insightseg_core.data.policy import Rule
from insightseg_core.data.rules import Limits, WrittenRule
from insightseg_core.data.traits import Relation
from insightseg_core.models.vocabulary import classes_named, spoken

RIDER = "person"
"""The class that can ride: a car beside a bicycle is no cyclist."""

_EXCLUDES = re.compile(r"(^|: )((do not|don't|never) (label|mark|annotate|segment)|exclude|exclusions|ignore|skip):? ")
_RIDING = re.compile(r"\b(?:riding|rides|ride|riders? (?:of|on)) (?:on )?(?:an? |the )?(\w+)")
_RIDERS = {"cyclist": "bicycle", "bicyclist": "bicycle", "motorcyclist": "motorcycle"}
_STATEMENT = re.compile(r"\b(are|counts?|label\w*|should|must)\b")
_EXCEPTION = re.compile(r"\b(unless|except|but|if|when|only|not|as|(?<!rider )(?<!riders )of)\b|n't")


def guideline_rules(label: str, rules: Sequence[Rule], classes: Sequence[str]) -> list[tuple[WrittenRule, str]]:
    """For a label of people: what guidelines such as "Do not label cyclists" come to, each with its text."""
    found = {name: text for mount, text in mounts(label, rules) for name in classes_named(mount, classes)}
    limits = {name: Limits(relation=Relation.ON, other=name) for name in sorted(found)}
    return [(WrittenRule(CorrectionKind.FALSE, label, own), found[name]) for name, own in limits.items()]


@lru_cache(maxsize=1024)
def mounts(label: str, rules: Sequence[Rule]) -> Sequence[tuple[str, str]]:
    """The words for the things whose riders the rules leave out, each with its rule. This needs no model."""
    own, found = spoken(label), list[tuple[str, str]]()
    for rule in () if any(rider in own for rider in (*_RIDERS, "rider")) else rules:
        for sentence in re.split(r"[.;] ", rule.text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")):
            sentence = sentence.rstrip(".").removesuffix(f" as {own}").removesuffix(f" as {own}s")
            if (verb := _EXCLUDES.search(sentence)) and not _EXCEPTION.search(sentence.replace(verb[0], " ")):
                whom = sentence[verb.end() :]
                if verb[0].endswith(": ") and _STATEMENT.search(whom):  # prose under a heading, and no item of a list
                    continue
                implied = (mount for rider, mount in _RIDERS.items() if re.search(rf"\b{rider}s?\b", whom))
                found += ((mount, rule.text) for mount in (*_RIDING.findall(whom), *implied))
    return found
