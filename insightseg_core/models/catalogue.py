"""Which models to use, the versions of what is derived with them, and the thresholds that belong to them."""

import shlex
from dataclasses import astuple, dataclass
from functools import cache
from pathlib import PurePath

EVIDENCE_REVISION = 4
"""Raise it when evidence holds something else. Stored episodes then get theirs anew, in the background."""

_TEXT, _PARTS = 4, 7  # the text encoder's place among the parts of an encoder's name


@dataclass(frozen=True)
class ModelNames:
    """Each is a Hugging Face id or a folder, loaded through transformers."""

    detector: str = "facebook/detr-resnet-50"
    open_detector: str = "google/owlvit-base-patch32"
    """For labels that `detector` has no class for."""
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    patch_encoder: str = "facebook/dinov2-small"
    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"


def is_default(model: str) -> bool:
    """Whether it is one of the default models, or a folder of that name."""
    return PurePath(model).name in {PurePath(name).name for name in astuple(ModelNames())}


def encoder_name(names: ModelNames, grid_cells: int) -> str:
    """What is stored with each episode to say how its vectors were made."""
    return shlex.join([*astuple(names), f"{grid_cells}-cells", f"r{EVIDENCE_REVISION}"])


@cache
def text_version(encoder: str) -> str:
    """The part of an encoder's name that the vectors of sentences depend on."""
    return parts[_TEXT] if (parts := _parts(encoder)) else encoder


@cache
def image_version(encoder: str) -> str:
    """The part that anchors and evidence depend on."""
    return with_text_version(encoder, "")


def with_text_version(encoder: str, text: str) -> str:
    return shlex.join([*parts[:_TEXT], text, *parts[_TEXT + 1 :]]) if (parts := _parts(encoder)) else encoder


def _parts(encoder: str) -> list[str]:
    """Empty for a name of another form, all of which then counts for every version."""
    try:
        parts = shlex.split(encoder)
    except ValueError:
        return []
    return parts if len(parts) >= _PARTS and parts[_PARTS - 2].endswith("-cells") else []


@dataclass(frozen=True)
class Thresholds:
    """Cosines, which mean different things under different encoders."""

    same_text: float
    """Above it, two sentences are one insight."""
    same_image: float
    """Above it, a second image adds no variety to an insight's anchors."""
    prompt: float
    """From it, a recalled insight may enter the VLM's prompt."""
    shortlist: float
    """From it, the local Worker consults an insight's evidence."""


def thresholds_for(encoder: str) -> Thresholds:
    """The thresholds for the models that an encoder name (`Learned.encoder`) mentions."""
    # 0.90, 0.85 and 0.6 are the paper's, for bge-base and DINOv3. MiniLM scores templated sentences that differ in
    # one noun at up to 0.93. DINOv2's patches match their anchor less closely than DINOv3's.
    same_text = 0.90 if "bge" in encoder.lower() else 0.94
    if "dinov3" in encoder.lower():
        return Thresholds(same_text, same_image=0.85, prompt=0.6, shortlist=0.35)
    return Thresholds(same_text, same_image=0.85, prompt=0.55, shortlist=0.3)
