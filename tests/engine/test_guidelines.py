import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from insightseg_core.agents.local.rules import guideline_rules
from insightseg_core.data.policy import Rule
from insightseg_core.errors import InputError, LimitError
from insightseg_core.guidelines.outline import to_html
from insightseg_core.guidelines.reading import parse_policy, read_guidelines
from insightseg_core.models.encoders import pool

RULES = (Rule("Skip the café\N{RIGHT SINGLE QUOTATION MARK}s dummies.", "Person"), Rule("Other: Mask what is visible."))
MARKDOWN = f"# Person\n\n- {RULES[0].text}\n\n# Other\n\n1. Mask what\n   is **visible**.\n"


@pytest.mark.parametrize(
    "text",
    [
        MARKDOWN,
        f"<h2>person</h2><ul><li>{RULES[0].text}</li></ul><style>p{{}}</style><h2>Other</h2>Mask what is visible.",
        f"Person:\n{RULES[0].text}\n\nOther\n=====\nMask what is visible.",
    ],
)
def test_markdown_html_and_text_give_the_same_rules(text):
    assert parse_policy(["Person"], text).rules == RULES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_guidelines_saved_on_windows(tmp_path, encoding):
    (tmp_path / "g.md").write_bytes(MARKDOWN.replace("\n", "\r\n").encode(encoding))
    assert parse_policy(["Person"], read_guidelines(tmp_path / "g.md")).rules == RULES


@pytest.mark.parametrize("labels", [[], [" "], ["Car", "car"]])
def test_unusable_labels_are_refused(labels):
    with pytest.raises(InputError, match="label"):
        parse_policy(labels)


@pytest.mark.parametrize(
    ("text", "mounts"),
    [
        ("Do not label a person riding a horse.", {"horse"}),
        ("Ignore cyclists and motorcyclists.", {"bicycle", "motorcycle"}),
        ("Do not label cyclists as Pedestrian.", {"bicycle"}),
        ("Do not label: cyclists", {"bicycle"}),
        ("Special cases: Do not label a person riding a horse.", {"horse"}),
        ("Do not label: cyclists: unless they walk", set()),
        ("Exclude: Cyclists count as people.", set()),
        ("If it is night: do not label cyclists.", set()),
        ("Do not label cyclists as Car.", set()),
        ("Do not label a person who is not riding a bicycle.", set()),
        ("Do not label the shadow of a cyclist.", set()),
        ("Label a person riding a bicycle.", set()),
        ("Do not label cyclists unless they walk.", set()),
        ("Do not label posters. People riding bikes count.", set()),
    ],
)
def test_only_plain_exclusions_become_rules(text, mounts):
    classes = ("person", "bicycle", "motorcycle", "horse")
    assert {rule.limits.other for rule, _ in guideline_rules("Pedestrian", (Rule(text),), classes)} == mounts


@pytest.mark.parametrize(("box", "cells"), [((0, 0, 13, 10), [0, 1]), ((0, 0, 12, 10), [0]), ((12, 13, 14, 15), [4])])
def test_an_anchor_pools_patches_covered_by_30_percent_or_else_the_best(box, cells):
    assert np.flatnonzero(pool(np.eye(6).reshape(2, 3, 6), (20, 30), box)).tolist() == cells


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        (
            "Person\nLabel every guest\nSkip <trailers>\x1b",
            [Rule("Label every guest", "Person"), Rule("Skip <trailers>", "Person")],
        ),
        ("-\N{NO-BREAK SPACE}One\f-\N{NO-BREAK SPACE}Two", [Rule("One"), Rule("Two")]),
        ("<table><tr><td>Cyclist</td><td>leave out</td></tr></table>", [Rule("Cyclist: leave out")]),
    ],
)
def test_guidelines_as_people_paste_them(text, rules):
    assert list(parse_policy(["Person"], text).rules) == rules


def test_a_rule_belongs_to_the_label_above_its_subheading_and_a_list_of_labels_is_no_heading():
    text = "- Car\n- Person\n\nMask all.\n\n## Person\n### Exclusions\n- No dummies.\n## Other\nBe exact."
    assert parse_policy(["Car", "Person"], text).rules == (
        Rule("Mask all."),
        Rule("Exclusions: No dummies.", "Person"),
        Rule("Other: Be exact."),
    )


UNWANTED = [Rule("Do not label: statues", "Person"), Rule("Do not label: posters", "Person")]
CARS = [Rule("Include: vans", "Car"), Rule("Exclude: buses", "Car"), Rule("Exclude: trams", "Car"), Rule("Be exact.")]


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("# Person\n## Do not label\n- statues\n- posters", UNWANTED),
        ("---\ntitle: x\n---\n# Our rules\n## 1. Persons\n\n**Do not label**\n\n* statues\n\n* posters", UNWANTED),
        ("<h2>Person</h2><p>Do not label:</p><ul><li><p>statues</p></li><li>posters</li></ul>", UNWANTED),
        ("<p><b>Person</b></p><p>Do not label:</p><p>·&nbsp; statues</p><p>·&nbsp;posters</p>", UNWANTED),
        (
            "<p>Person</p><p>Do not label:<br>statues<br>posters</p><p>Be exact.</p>",
            [*UNWANTED, Rule("Be exact.", "Person")],
        ),
        ("- Person\n  - Do not label:\n    - statues\n    - posters\n- Be exact.", [*UNWANTED, Rule("Be exact.")]),
        ("# Do not label\n- Statues.", [Rule("Do not label: Statues.")]),
        ("# Rules\n## People in a car\nSkip them.", [Rule("People in a car: Skip them.")]),
        (
            "Skip:\n- riders\n  - unless walking\n\nAlways\n- children",
            [Rule("Skip: riders: unless walking"), Rule("Always: children")],
        ),
        ("Be exact.\n- Skip riders.\n  They have wheels.", [Rule("Be exact."), Rule("Skip riders. They have wheels.")]),
        ("| Label | Include | Exclude |\n|-|-|-|\n| Car | vans | buses<br>trams |\n\nBe exact.", CARS),
        (
            "<table><tr><td>Label<td>Include<td>Exclude<tr><td><p>Car<td><p>vans<td><p>buses<p>trams</table>Be exact.",
            CARS,
        ),
        ("<table><tr><td><h2>Person</h2><p>Do not label:<ul><li>statues<li>posters</ul></table>", UNWANTED),
    ],
)
def test_a_rule_keeps_what_stands_above_it(text, rules):
    assert list(parse_policy(["Person", "Car"], text).rules) == rules


def test_a_document_that_only_looks_like_text_is_refused(tmp_path):
    (tmp_path / "rules.RTF").write_text(r"{\rtf1 Skip posters.}")
    with pytest.raises(InputError, match="save the guidelines as Markdown"):
        read_guidelines(tmp_path / "rules.RTF")


@pytest.mark.parametrize(
    "text",
    [
        "Do not label:\n- statues\n\n| Label | |\n|-|-|\n| Person | Always label cyclists. |",
        "## Do not label\n- statues\n\n**Person**\n\nAlways label cyclists.",
        "Do not label:\nStatues\nAlways label cyclists.",
        "Do not label:\n\n- statues\n\n1. Always label cyclists.",
        "<p>Do not label:</p><p><img src=a.png></p><p>Always label cyclists.</p>",
        "# Streets (no night scenes)\n- Always label cyclists.",
    ],
)
def test_a_prohibition_does_not_reach_the_rule_after_its_list(text):
    assert "Always label cyclists." in [rule.text for rule in parse_policy(["Person"], text).rules]


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("# Nicht markieren\n- Statuen", ["Nicht markieren: Statuen"]),
        ("Nicht markieren:\n\n- Statuen\n\n1. Radfahrer zählen.", ["Nicht markieren: Statuen", "Radfahrer zählen."]),
        ("Skip the following.\n- statues", ["Skip the following: statues"]),
        ("<p><b>Skip</b></p><p>statues</p>", ["Skip: statues"]),
        ("<p>Skip:</p><p>Statues.</p><p>Posters.</p>", ["Skip: Statues.", "Skip: Posters."]),
        ("<ul><li>Skip:</li><ul><li>statues</li></ul></ul>", ["Skip: statues"]),
        ("<ul><li>Skip:</li></ul><ul><li>statues</li></ul>", ["Skip: statues"]),
        ("<p>·&nbsp;Skip riders</p><p>o&nbsp;unless walking</p>", ["Skip riders: unless walking"]),
        ("<p>Etiqueta personas<br>o ciclistas.</p>", ["Etiqueta personas", "o ciclistas."]),
        ("# Rules\n## 10 px or smaller\n- Ignore.", ["10 px or smaller: Ignore."]),
        ("1. **Person**\n\n   Keep bags.\n\n2. **Car**\n\n   Keep vans.", ["Person> Keep bags.", "Car> Keep vans."]),
        ("Person\N{FULLWIDTH COLON}\n\n- 雕像", ["Person> 雕像"]),
        ("| Skip | Why |\n|-|-|\n| statues | art |", ["Skip: statues; Why: art"]),
        ("## Person\nSkip:\n- Cars", ["Person> Skip: Cars"]),
        ("<table><tr><td><b>Keep</b><td><b>Skip</b><tr><td>vans<td>buses</table>", ["Keep: vans; Skip: buses"]),
        ("Cafe\N{COMBINING ACUTE ACCENT} guests count.", ["Café guests count."]),
        ("| Skip |\n|-|\n| statues |", ["Skip: statues"]),
        ("| | Person | Car |\n|-|-|-|\n| Mirrors | | keep |", ["Car> Mirrors: keep"]),
        ("<table><caption>Skip</caption><tr><td>statues<td>art</table>", ["Skip: statues: art"]),
        ("<table><tr><td>All<td>Be exact.<tr><td>Car<td>Keep vans.</table>", ["All: Be exact.", "Car> Keep vans."]),
        (
            "<table><tr><th colspan=3>Town<tr><th>Label<th>Keep<th>Skip"
            "<tr><td rowspan=2>Car<td>vans<td><tr><td><td>buses</table>",
            ["Car> Town: Keep: vans", "Car> Town: Skip: buses"],
        ),
        (
            "<table><tr><td><h2>Person</h2><p>Keep bags.</p><td><h2>Car</h2><p>Keep vans.</p></table>",
            ["Person> Keep bags.", "Car> Keep vans."],
        ),
        (
            "<table><tr><td>Car<td><p>Keep:</p><ul><li>vans</ul><p>Skip:</p><ul><li>buses</ul></table>",
            ["Car> Keep: vans", "Car> Skip: buses"],
        ),
        ("<table><tr><td>a&#1;b<td>c&#11;d</table>", ["a b: c d"]),
    ],
)
def test_outlines_as_editors_write_them(text, rules):
    found = parse_policy(["Person", "Car"], text).rules
    assert [f"{rule.label}> {rule.text}" if rule.label else rule.text for rule in found] == rules


PIECES = [
    *(
        "<ul>",
        "</ul>",
        "<li>",
        "<table><tr><td>",
        "<td>",
        "<tr><td>",
        "</table>",
        "<br>",
        "<p>Person</p>",
        "<p>Skip:</p>",
    ),
    *("<h2>Other</h2>", "<p>{}</p>", "<li>{}</li>", "{}", "<p><b>{}</b></p>", "<p>·{}</p>"),
]


@given(st.lists(st.sampled_from(PIECES), max_size=25))
@settings(derandomize=True, deadline=None, max_examples=400)
def test_no_sentence_of_any_document_is_lost(pieces):
    document = "<body>" + "".join(piece.format(f"Sentence{number}x.") for number, piece in enumerate(pieces))
    found = " ".join(rule.text for rule in parse_policy(["Person"], document).rules)
    assert set(re.findall(r"Sentence\d+x", document)) == set(re.findall(r"Sentence\d+x", found))


@pytest.mark.parametrize("gap", ["\n", "\n\n"])
@pytest.mark.parametrize(
    "start",
    [
        "<!-- markdownlint-disable -->",
        "<!--\n# Car\n- An old rule.\n-->\n---\ntitle: x\n---",
        '<img src="logo.png"\n     width="80">',
        '<p align="center"><a href="x"><picture><img src="logo.png"></picture></a></p>',
        '<div dir="ltr">',
        "<style>\np {}\n</style>",
        "\ufeff<br>",
        "<!--",
    ],
)
def test_markdown_may_start_with_a_comment_or_a_tag(start, gap):
    assert parse_policy(["Person", "Car"], start + gap + MARKDOWN).rules == RULES


@pytest.mark.parametrize(
    ("text", "rules"),
    [
        ("<!-- <h2>Person</h2><p>Skip posters.</p>", ["Skip posters."]),
        ("<h2>Person</h2><p>Keep bags.</p><!-- <p>Skip posters.</p><!-- old -->", ["Keep bags.", "Skip posters."]),
        ("# Person\n- Keep bags. <!--\n- Skip posters.", ["Keep bags.", "Skip posters."]),
        ("<h2>Person</h2><p>Skip a <title></p><p>Keep bags.</p>", ["Skip a <title>", "Keep bags."]),
        ('<h2>Person</h2><img src="a.png><p>Keep bags.</p>', ['<img src="a.png>', "Keep bags."]),
        ("# Person\n- Skip <a statue> and `<toys>` if <10 px.", ["Skip <a statue> and <toys> if <10 px."]),
        ("# Person\n- Skip the <base>, see <https://a.example/>.", ["Skip the <base>, see <https://a.example/>."]),
        ('<base href="a"><h2>Person</h2><p><v:imagedata src="a"/>Keep<o:p></o:p> bags.</p>', ["Keep bags."]),
        ("<html><h2>Person</h2></html><p>Keep bags.</p>", ["Keep bags."]),
        ("# Person\n<details>\n\n- Keep <kbd>bags</kbd>.\n\n</details>", ["Keep bags."]),
        ("# Person\n```\nKeep bags.\n\n# Car\n```", ["Keep bags.", "# Car"]),
        ("<div>\n\n    <h2>Person</h2>\n\n    <p>Keep *all* bags.</p>\n</div>", ["Keep *all* bags."]),
    ],
)
def test_brackets_and_unclosed_markup_lose_no_words(text, rules):
    for document in (text, to_html(text)):
        assert list(parse_policy(["Person", "Car"], document).rules) == [Rule(rule, "Person") for rule in rules]


def test_markdown_becomes_the_html_that_a_browser_needs():
    assert to_html("<trailers> do **not** count") == "<p>&lt;trailers&gt; do <strong>not</strong> count</p>\n"


MARKS = ["\n", "\n\n", "# ", "- ", "  ", "1. ", "```", "**", "|", "<!--", "-->", "<img src=a>", "<van>", "<", "&lt;"]


@given(st.lists(st.sampled_from([*PIECES, *MARKS, *MARKS, "Person", "Skip it."]), max_size=25).map("".join))
@settings(derandomize=True, deadline=None, max_examples=600)
def test_a_document_and_its_html_give_the_same_rules(document):
    assert parse_policy(["Person"], to_html(document)) == parse_policy(["Person"], document)


@pytest.mark.parametrize("level", ["<table><tr><td>{}", "<ul><li>{}", "<div>{}", "<b>{}<br>"])
def test_deeply_nested_html_keeps_every_rule(level):
    sentences = [f"Rule {number}." for number in range(500)]
    rules = parse_policy(["Person"], "<h2>Person</h2>" + "".join(map(level.format, sentences))).rules
    assert {rule.label for rule in rules} == {"Person"}
    assert set(re.findall(r"Rule \d+", " ".join(rule.text for rule in rules))) == {it[:-1] for it in sentences}


def test_a_deeply_nested_markdown_list_keeps_its_innermost_rule():
    text = "".join(f"{'  ' * depth}- level {depth}\n" for depth in range(20))
    assert Rule("level 15: level 16: level 17: level 18: level 19") in parse_policy(["Person"], text).rules


@pytest.mark.parametrize("level", ["<table><tr><td>", "- ", "> "])
def test_nesting_past_what_the_parsers_read_is_refused(level):
    with pytest.raises(LimitError, match="nested too deeply"):
        parse_policy(["Person"], level * 5000 + "Skip posters.")
