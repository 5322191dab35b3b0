"""Which models to use, and the thresholds that belong to them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Models:
    """Each is a Hugging Face id or a folder, loaded through transformers."""

    detector: str = "facebook/detr-resnet-50"
    open_detector: str = "google/owlvit-base-patch32"
    """For labels that `detector` has no class for."""
    segmenter: str = "facebook/sam2.1-hiera-tiny"
    patch_encoder: str = "facebook/dinov2-small"
    text_encoder: str = "sentence-transformers/all-MiniLM-L6-v2"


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
