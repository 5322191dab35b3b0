"""One self-contained HTML page about a replay: no script, and nothing fetched from anywhere."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from insightseg_core.data.images import encode_jpeg, resize
from insightseg_core.data.masks import Mask
from insightseg_core.data.overlay import draw_overlay, label_colour
from insightseg_core.data.regions import Prediction, Region
from insightseg_core.data.scoring import comparable, measures
from insightseg_core.evaluation.replay import Arm, Replay
from insightseg_core.evaluation.statistics import tallies
from insightseg_core.formats.labelled import Truth

ARMS = {"none": "No memory", "cls": "Recall by whole image", "patch": "Recall by patch"}
MEASURES = {
    "actions": "Actions per object",
    "giou": "gIoU",
    "ciou": "cIoU",
    "precision": "Precision",
    "recall": "Recall",
    "dice": "Dice",
    "fixes": "Edits per image",
    "passes": "Passes per image",
}
SECTIONS = {
    "first_pass": "First pass, all images",
    "first_pass_second_half": "First pass, once half of the images are learned",
    "final_pass": "After the Supervisor's passes",
}

_COUNTS = frozenset({"actions", "fixes", "passes", "missed", "false", "parts", "merged"})
_LINES = {"none": ("#7a8594", "--"), "cls": ("#e0952b", "-."), "patch": ("#2457d6", "-")}
_VERDICTS = ("to erase", "to add", "not counted", "right")  # in the order of the overlay's red, blue, yellow and green
_GAINS, _LOSSES = 4, 2
_PICTURE_SIDE = 640


def figure_text(value: float | None, measure: str, *, signed: bool = False) -> str:
    if value is None:
        return "n/a"
    return format(value, f"{'+' if signed else ''}z.{2 if measure in _COUNTS else 1}f")


def verdict(difference: Mapping[str, float | None], measure: str) -> str:
    """`better` or `worse` where a difference's interval leaves out zero, and otherwise `unclear`."""
    low, high = difference["low"], difference["high"]
    if low is None or high is None or low <= 0 <= high:
        return "unclear"
    return "better" if (low > 0) != (measure in _COUNTS) else "worse"


def work_saved_text(saved: Mapping[str, Any]) -> list[str]:
    """A headline and the sentences behind it, for people who know none of the measures."""
    value, low, high = (saved["percent"][part] for part in ("value", "low", "high"))
    if None in (value, low, high):
        return ["There were no objects to label, so no work to save"]
    if low > 0:
        headline = f"Predictions save {value:.0f}% of the work"
    else:
        headline = (
            f"Predictions add {-value:.0f}% to the work" if high < 0 else "Predictions save no clear share of the work"
        )
    clicks, without, taken = (saved["actions"][name]["value"] for name in ("clicks", "none", "patch"))
    spread = f"The share saved is likely between {low:z.0f}% and {high:z.0f}%."
    spread = "These images do not vary enough to say how sure that is." if low == high else spread
    lines = [
        headline,
        f"Once half of the images are learned, an object takes {taken:.2f} actions (clicks and deletions). It takes "
        f"{clicks:.2f} by clicks alone, and {without:.2f} from predictions without memory. {spread}",
    ]
    if (minutes := saved["minutes_per_100"])["spent"] is not None:
        lines.append(
            f"By Label Studio's clock, 100 typical images took {minutes['spent']:,.0f} minutes. If they were labelled "
            f"by clicks alone and time follows actions, they would now take {minutes['estimated']:,.0f}."
        )
    return lines


def readiness_text(label: Mapping[str, Any]) -> tuple[str, str, str]:
    """The share of images that needed no edit, its counts and interval, and the objects that were found."""
    return (
        f"{label['untouched'] / label['images']:.0%}",
        f"{label['untouched']} of {label['images']}; likely {100 * label['low']:.0f} to {label['high']:.0%}",
        f"{label['found']} of {label['objects']}",
    )


def render(replay: Replay, analysis: Mapping[str, Any], title: str) -> str:
    pages = Environment(loader=PackageLoader(__package__, "."), autoescape=True, undefined=StrictUndefined)
    gains, losses = _cases(replay)
    return pages.get_template("report.html").render(
        analysis,
        title=title,
        arms=ARMS,
        measures=MEASURES,
        sections=SECTIONS,
        text=figure_text,
        verdict=verdict,
        saved=work_saved_text(analysis["work_saved"]),
        readiness_text=readiness_text,
        charts={name: _chart(analysis["curves"], name) for name in ("giou", "fixes")},
        verdicts={name: label_colour(index) for index, name in enumerate(_VERDICTS)},
        colours={name: label_colour(index) for index, name in enumerate(replay.policy.labels, len(_VERDICTS))},
        gains=gains,
        losses=losses,
    )


def _chart(curves: Mapping[str, Mapping[str, Sequence[float | None]]], measure: str) -> str:
    figure = Figure(figsize=(4.2, 3.1), layout="constrained")
    axes = figure.subplots()
    for arm, (colour, style) in _LINES.items():
        values = np.array(curves[arm][measure], float)
        axes.plot(values, style, color=colour, linewidth=2.2 if arm == "patch" else 1.5, label=ARMS[arm])
    axes.set_xlabel("Images learned before")
    axes.set_title(MEASURES[measure], loc="left", fontweight="bold")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.margins(x=0, y=0.12)
    if measure in _COUNTS:
        axes.set_ylim(bottom=0)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(length=0)
    axes.grid(axis="y", color="#e3e7ee")
    figure.legend(loc="outside lower center", ncols=2, frameon=False)
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return _data_url(svg.getvalue(), "image/svg+xml")


def _cases(replay: Replay) -> tuple[list[dict[str, Any]], list[dict[str, Any]]]:
    """The images that memory helped most and hurt most, each as it went in the first shuffle."""
    figures = {arm: measures(sums[0]) for arm, sums in tallies(replay, "first").items()}
    # An image in which there is rightly nothing has no IoU, and is as good as can be.
    before, after = (np.nan_to_num(figures[arm]["giou"], nan=100) for arm in ("none", "patch"))
    gain = figures["none"]["fixes"] - figures["patch"]["fixes"] + (after - before) / 20
    shown: list[tuple[Arm, str, Any]] = [("none", "No memory", before), ("patch", "With memory", after)]
    ranked = np.argsort(-gain, kind="stable").tolist()

    def case(index: int) -> dict[str, Any]:
        picture, truth = replay.examples[index].load(replay.policy)
        height, width = (max(1, round(side * _PICTURE_SIDE / max(picture.shape))) for side in picture.shape)
        pixels = resize(picture.pixels, (height, width))

        def draw(regions: Sequence[Region]) -> str:
            drawn = draw_overlay(pixels, regions, labels=(*_VERDICTS, *replay.policy.labels))
            return _data_url(encode_jpeg(drawn, 80), "image/jpeg")

        panels = [
            {
                "title": title,
                "picture": draw(_against(replay.steps[arm][0][index].prediction, truth)),
                "giou": giou[index],
                "fixes": int(figures[arm]["fixes"][index]),
            }
            for arm, title, giou in shown
        ]
        name, learned = replay.examples[index].name, replay.orders[0].index(index)
        return {"name": name, "learned": learned, "panels": panels, "truth": draw(truth.regions)}

    helped = [case(index) for index in ranked[:_GAINS] if gain[index] > 0.05]
    hurt = [case(index) for index in ranked[::-1][:_LOSSES] if gain[index] < -0.05]
    return helped, hurt


def _against(prediction: Prediction, truth: Truth) -> list[Region]:
    """A prediction's pixels, labelled with the `_VERDICTS`."""
    sides = (*comparable(truth.regions, prediction.regions), truth.ignored)
    marks = []
    for label in sorted({region.label for side in sides for region in side}):
        true, guess, ignored = (Mask.union(prediction.shape, (r.mask for r in s if r.label == label)) for s in sides)
        exempt = ignored - true
        masks = guess - true - exempt, true - guess, guess & exempt, guess & true
        marks += [Region(name, mask) for name, mask in zip(_VERDICTS, masks, strict=True)]
    return marks


def _data_url(data: bytes, kind: str) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
