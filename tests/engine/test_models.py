"""The real models. Those whose weights cannot be downloaded run as the real class with a tiny random config."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import skimage
import tifffile
import torch
import transformers
from PIL import Image

from insightseg_core import Labeller, Mask
from insightseg_core.data.boxes import ious, stack
from insightseg_core.data.images import read_picture
from insightseg_core.data.regions import Region
from insightseg_core.errors import ModelError
from insightseg_core.learning.adapters.examples import CanvasFeatures, Example
from insightseg_core.learning.adapters.prompts import PromptTrainer
from insightseg_core.models import head_network
from insightseg_core.models.catalogue import ModelNames, thresholds_for
from insightseg_core.models.detectors import ZeroShotDetector
from insightseg_core.models.encoders import Dino
from insightseg_core.models.openvino_runtime import OpenVino
from insightseg_core.models.perception import Perception
from insightseg_core.models.segmenter import Sam
from insightseg_core.models.torch_runtime import Torch
from tests.support.fakes import real_home

PHOTOS = Path(skimage.__file__).parent / "data"
pytestmark = pytest.mark.slow

TINY = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
PIXELS = np.random.default_rng(0).integers(0, 255, (120, 200, 3), np.uint8)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return real_home(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def fast(home):
    return Perception.load(home)


@pytest.fixture(scope="module")
def plain_sam():
    name = ModelNames().segmenter
    return transformers.Sam2Model.from_pretrained(name), transformers.Sam2Processor.from_pretrained(name)


@pytest.mark.parametrize(("photo", "label"), [("astronaut.png", "Person"), ("coffee.png", "Mug")])
def test_the_fast_path_gives_the_masks_of_plain_transformers(fast, plain_sam, photo, label):
    picture, image = read_picture(PHOTOS / photo), Image.open(PHOTOS / photo).convert("RGB")
    found = transformers.pipeline("object-detection", ModelNames().detector)(image, threshold=0.9)
    box = [list(one["box"].values()) for one in found if one["label"] in fast.classes_for(label)][:1]
    sam, processor = plain_sam
    inputs = processor(images=image, input_boxes=[box], return_tensors="pt")
    with torch.inference_mode():
        low = sam(**inputs, multimask_output=False).pred_masks
    plain = Mask.from_dense(processor.post_process_masks(low, inputs["original_sizes"])[0][0, 0].numpy())

    assert fast.masks(picture, box)[0].iou(plain) > 0.97
    assert fast.outliner(picture).prompted(box[0], ()).iou(plain) > 0.97
    best = max(fast.detect(picture, [label]), key=lambda candidate: candidate.score)
    assert fast.masks(picture, [best.xyxy])[0].iou(plain) > 0.9


def test_a_learned_prompt_makes_a_click_give_what_was_drawn(fast):
    picture, box = read_picture(PHOTOS / "coffee.png"), (76, 17, 481, 390)
    outliner, click = fast.outliner(picture), [(290.0, 140.0, True)]  # on the coffee, while cup and saucer are wanted
    wanted = outliner.prompted(box, ()) | outliner.prompted((170, 15, 412, 305), ())
    example = Example(picture, [Region("Cup", wanted)], [], ["Cup"], np.ones((256, 256), np.float32))
    features = CanvasFeatures.of(fast, picture)
    trainer = PromptTrainer(fast.segmenter.trainable(), ["Cup"], features, fast.runtime)
    list(trainer.train({example: features}, steps=25, rate=2))
    learned = trainer.adapters().prompt("Cup")

    assert outliner.prompted(None, click).iou(wanted) < 0.5
    assert outliner.prompted(None, click, learned).iou(wanted) > 0.85
    spoon = (320, 60, 430, 330)
    (part,), whole = outliner.outlines(stack([spoon]), [learned]), outliner.prompted(spoon, (), learned)
    assert part.mask().iou(whole & Mask.from_box(whole.shape, part.xyxy)) > 0.9  # only that much is decoded


def test_torch_and_openvino_agree(fast, home):
    plain, picture = Perception.load(home, runtime="torch"), read_picture(PHOTOS / "chelsea.png")
    ours, theirs = (side.grid(picture).patches.astype(np.float32) for side in (fast, plain))
    assert (ours * theirs).sum(axis=2).mean() > 0.99
    ours, theirs = (side.masks(picture, [side.detect(picture, ["cat"])[0].xyxy])[0] for side in (fast, plain))
    assert ours.iou(theirs) > 0.95


def test_a_deep_photo_gives_the_objects_of_the_8_bit_one(fast, tmp_path):
    photo = read_picture(PHOTOS / "coffee.png").pixels.clip(10, 230)  # so that scaling by its range changes it
    Image.fromarray(photo).save(tmp_path / "8.png")
    (tmp_path / "10.png").write_bytes(imagecodecs.png_encode(photo.astype(np.uint16) * 4))
    tifffile.imwrite(tmp_path / "signed.tif", photo.astype(np.int16) * 16 - 2048, photometric="rgb")

    def cups(name):
        found = fast.detect(read_picture(tmp_path / name), ["Cup"])
        return [Mask.from_box(photo.shape[:2], one.xyxy) for one in found if one.score > 0.5]

    (wanted,) = cups("8.png")
    for name in ("10.png", "signed.tif"):
        assert [cup.iou(wanted) > 0.95 for cup in cups(name)] == [True]


def test_labels_find_their_classes(fast):
    meant = {"Pedestrian": "person", "traffic_lights": "traffic light", "Hair dryer": "hair drier", "Weed": "?weed"}
    meant |= {"car door": "?car door", "Crop": "?crop", "Door": "?door"}
    assert {label: fast.classes_for(label) for label in meant} == {label: (name,) for label, name in meant.items()}


def test_the_python_api_learns_from_one_deletion_on_a_real_photo(home):
    labeller = Labeller.open(["Motorcycle"], "Do not label a motorcycle in a garage.", home=home, memory="api")
    served = labeller.predict(PHOTOS / "motorcycle_left.png")
    assert served.regions
    assert labeller.predict(PHOTOS / "motorcycle_right.png").regions
    noted = tuple(replace(region, note="It is parked indoors, in the garage") for region in served.regions)
    labeller.learn(PHOTOS / "motorcycle_left.png", [], replace(served, regions=noted))
    after = labeller.predict(PHOTOS / "motorcycle_right.png")
    assert (after.regions, bool(after.suppressed)) == ((), True)
    assert labeller.insights()[0].rule == "Do not label a motorcycle in a garage."


def test_the_open_detector_finds_a_word(fast):
    best = max(fast.detect(read_picture(PHOTOS / "astronaut.png"), ["human face"]), key=lambda found: found.score)
    assert Mask.from_box((512, 512), best.xyxy).iou(Mask.from_box((512, 512), (178, 70, 272, 178))) > 0.5


def test_the_open_detector_agrees_with_plain_transformers(fast):
    names, image = ["human face", "flag", "helmet"], Image.open(PHOTOS / "astronaut.png")
    plain = transformers.pipeline("zero-shot-object-detection", ModelNames().open_detector)
    found = fast.open_detector.detect(np.asarray(image), names)
    for index, name in enumerate(names):
        theirs = plain(image, candidate_labels=[f"a photo of a {name}"], threshold=0)[0]
        if theirs["score"] > 0.1:
            ours = found["xyxy"][found["index"] == index][:1]
            assert ious(ours, stack([tuple(theirs["box"].values())])).item() > 0.85
    assert (found["score"] > 0.5).any()


def test_converted_models_run_without_torch(fast, home):
    fast.check()
    script = f"""
import pathlib, sys
from insightseg_core.models.perception import Perception
Perception.load(pathlib.Path({str(home)!r}), device="cpu").check()
sys.exit(bool({{"torch", "transformers"}} & set(sys.modules)))
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_head_is_the_same_on_both_runtimes(fast):
    rng, weights = np.random.default_rng(0), {}
    for name, (outputs, inputs, side) in head_network.layers(3 * 384, 3).items():
        weights[name] = np.float32(rng.normal(0, 1 / side / inputs**0.5, (outputs, inputs, side, side)))
        weights[f"{name}_bias"] = np.float32(rng.normal(size=outputs))
    inputs = [it[None] for it in fast.head_inputs(read_picture(PHOTOS / "coffee.png").pixels)]
    ours, theirs = (runtime.with_weights("head", weights).run(*inputs) for runtime in (fast.runtime, Torch("cpu")))
    assert [it.shape for it in ours] == [(1, 3, 512, 512), (1, 3, 256, 256)]
    assert all(np.abs(a - b).mean() < 0.02 * np.abs(b).mean() for a, b in zip(ours, theirs, strict=True))


def test_dinov3_drops_its_register_tokens(tmp_path):
    config = transformers.DINOv3ViTConfig(**TINY, num_register_tokens=4)
    transformers.DINOv3ViTModel(config).save_pretrained(tmp_path / "dinov3")
    runtimes = Torch("cpu"), OpenVino(tmp_path)
    plain, fast = (Dino(runtime, str(tmp_path / "dinov3")).grid(PIXELS, 60) for runtime in runtimes)
    assert plain["patches"].shape == (6, 10, 32)
    assert np.allclose(plain["patches"], fast["patches"], atol=0.03)
    assert thresholds_for("facebook/dinov3-vits16").prompt == 0.6 != thresholds_for(ModelNames().patch_encoder).prompt


def _owlv2():
    config = transformers.Owlv2Config(
        text_config=TINY, vision_config={**TINY, "image_size": 64, "patch_size": 16}, projection_dim=32
    )
    images = transformers.Owlv2ImageProcessor(size={"height": 64, "width": 64})
    tokenizer = transformers.AutoTokenizer.from_pretrained(ModelNames().open_detector)
    model = transformers.Owlv2ForObjectDetection(config)
    for layer, bias in (
        (model.box_head.dense2, 0),
        (model.class_head.logit_shift, 2),
        (model.class_head.logit_scale, 0),
    ):
        torch.nn.init.zeros_(layer.weight)  # random heads give no box that has a size and a score
        torch.nn.init.constant_(layer.bias, bias)
    return model, transformers.Owlv2Processor(images, tokenizer)


def _grounding_dino():
    backbone = transformers.SwinConfig(embed_dim=8, depths=[1] * 4, num_heads=[1] * 4, out_indices=[2, 3, 4])
    layers = {"encoder_layers": 1, "decoder_layers": 2, "encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
    config = transformers.GroundingDinoConfig(
        backbone_config=backbone, text_config=transformers.BertConfig(**TINY), d_model=64, num_queries=10, **layers
    )
    images = transformers.GroundingDinoImageProcessor(size={"shortest_edge": 224, "longest_edge": 400})
    tokenizer = transformers.AutoTokenizer.from_pretrained(ModelNames().text_encoder)
    return transformers.GroundingDinoForObjectDetection(config), transformers.GroundingDinoProcessor(images, tokenizer)


@pytest.mark.parametrize("build", [_owlv2, _grounding_dino])
def test_other_open_detectors_give_boxes_inside_the_image(tmp_path, build):
    torch.manual_seed(0)
    for part in build():
        part.save_pretrained(tmp_path / "model")
    found = ZeroShotDetector(OpenVino(tmp_path / "converted"), str(tmp_path / "model")).detect(
        PIXELS, ["weed", "young carrot"]
    )
    assert len(found["xyxy"]) > 0
    assert set(found["index"].tolist()) <= {0, 1}
    assert ((found["xyxy"] >= 0) & (found["xyxy"] <= [200, 120, 200, 120])).all()


def test_a_sam_with_the_windows_of_the_large_checkpoint(tmp_path):
    backbone = transformers.Sam2HieraDetConfig(
        hidden_size=8,
        embed_dim_per_stage=[8, 16, 32, 64],
        blocks_per_stage=[1, 2, 3, 2],
        global_attention_blocks=[4],
        window_size_per_stage=[8, 4, 16, 8],
    )
    vision = transformers.Sam2VisionConfig(backbone_config=backbone, backbone_channel_list=[64, 32, 16, 8])
    transformers.Sam2Model(transformers.Sam2Config(vision_config=vision)).save_pretrained(tmp_path)
    segmenter, corners = Sam(OpenVino(tmp_path / "converted"), str(tmp_path)), np.float32([[40, 40], [99, 99]])
    for window, shape in (((0, 0, 448, 672), (168, 112)), ((0, 0, 1024, 1024), (256, 256))):
        assert segmenter.decode(segmenter.encode(PIXELS, window), window, corners, (2, 3)).shape == shape


def test_a_model_that_cannot_be_loaded_is_named(tmp_path):
    with pytest.raises(ModelError, match="empty-folder"):
        (tmp_path / "empty-folder").mkdir()
        Dino(OpenVino(tmp_path), str(tmp_path / "empty-folder")).grid(PIXELS, 60)


def test_a_model_of_another_kind_is_refused_and_not_run_on_random_weights(tmp_path):
    perception = Perception.load(tmp_path, ModelNames(segmenter=ModelNames().patch_encoder), "cpu", "torch")
    with pytest.raises(ModelError, match="dinov2-small: it lacks the weights of a Sam2Model"):
        perception.outliner(read_picture(PHOTOS / "coffee.png")).embed()
