"""The little of written guidelines that a detector can follow without a VLM: exclusions that name another class."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache

from insightseg_core.data.policy import Rule
from insightseg_core.models.vocabulary import classes_named, spoken

_EXCLUDES = re.compile(r"(^|: )((do not|don't|never) (label|mark|annotate|segment)|exclude|exclusions|ignore|skip):? ")
_RIDING = re.compile(r"\b(?:riding|rides|ride|riders? (?:of|on)) (?:on )?(?:an? |the )?(\w+)")
_RIDERS = {"cyclist": "bicycle", "bicyclist": "bicycle", "motorcyclist": "motorcycle"}
_STATEMENT = re.compile(r"\b(are|counts?|label\w*|should|must)\b")
_EXCEPTION = re.compile(r"\b(unless|except|but|if|when|only|not|as|(?<!rider )(?<!riders )of)\b|n't")


@lru_cache(maxsize=1024)
def excluded_mounts(label: str, rules: Sequence[Rule], classes: Sequence[str]) -> Mapping[int, str]:
    """The classes, by index, whose riders a rule leaves out, such as "Do not label cyclists", each with that rule."""
    own = spoken(label)
    if any(rider in own for rider in (*_RIDERS, "rider")):
        return {}
    found: dict[int, str] = {}
    for rule in rules:
        for sentence in re.split(r"[.;] ", rule.text.casefold().replace("\N{RIGHT SINGLE QUOTATION MARK}", "'")):
            sentence = sentence.rstrip(".").removesuffix(f" as {own}").removesuffix(f" as {own}s")
            if (verb := _EXCLUDES.search(sentence)) and not _EXCEPTION.search(sentence.replace(verb[0], " ")):
                whom = sentence[verb.end() :]
                if verb[0].endswith(": ") and _STATEMENT.search(whom):  # prose under a heading, and no item of a list
                    continue
                mounts = _RIDING.findall(whom)
                mounts += [mount for rider, mount in _RIDERS.items() if re.search(rf"\b{rider}s?\b", whom)]
                found |= {classes.index(name): rule.text for mount in mounts for name in classes_named(mount, classes)}
    return dict(sorted(found.items()))
