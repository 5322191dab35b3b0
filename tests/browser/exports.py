"""Label Studio's own exports, each read into a label and a pixel box for every region."""

import io
import json
import zipfile

import numpy as np
from lxml import etree
from PIL import Image
from pycocotools.coco import COCO

from insightseg_core.data.masks import Mask

TABLES = {"JSON", "JSON_MIN", "CSV", "TSV", "DOCLANG"}
"""Offered for any config, and no format for regions."""


def offered(studio, project):
    formats = studio.call("GET", f"/api/projects/{project}/export/formats")
    return {each["name"] for each in formats if not each.get("disabled")} - TABLES


def exported(studio, project, name, shape):
    with studio.client.stream("GET", f"/api/projects/{project}/export", params={"exportType": name}) as response:
        assert response.status_code == 200
        archive = zipfile.ZipFile(io.BytesIO(response.read()))
    files = {path: archive.read(path) for path in archive.namelist() if not path.endswith("/")}
    read = _coco if "COCO" in name else _yolo if "YOLO" in name else _voc if name == "VOC" else _layers
    return sorted(read(files, shape))


def _coco(files, shape):
    coco = COCO()
    (coco.dataset,) = (json.loads(data) for path, data in files.items() if path.endswith(".json"))
    coco.createIndex()
    for region in coco.anns.values():
        x, y, width, height = region["bbox"]
        box = Mask.from_dense(coco.annToMask(region)).xyxy if region["segmentation"] else (x, y, x + width, y + height)
        yield coco.cats[region["category_id"]]["name"], box


def _yolo(files, shape):
    names = files["classes.txt"].decode().split()
    for line in (line for path in files if path.startswith("labels/") for line in files[path].decode().splitlines()):
        index, *numbers = line.split()
        points = np.array(numbers, float).reshape(-1, 2) * shape[::-1]
        corners = points[0] + points[1] * [[-0.5], [0.5]] if len(points) == 2 else points
        yield names[int(index)], (*corners.min(axis=0), *corners.max(axis=0))


def _voc(files, shape):
    for found in (o for path in files if path.endswith(".xml") for o in etree.fromstring(files[path]).iter("object")):
        yield found.findtext("name"), tuple(int(edge.text) for edge in found.find("bndbox"))


def _layers(files, shape):
    for path, data in files.items():
        pixels = np.load(io.BytesIO(data)) if path.endswith(".npy") else np.asarray(Image.open(io.BytesIO(data)))
        yield path.split("-")[-2], Mask.from_dense(pixels > 127).xyxy
