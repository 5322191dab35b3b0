import pytest

from insightseg.label_studio.config import Tool, parse_config
from insightseg.label_studio.templates import template, with_labels
from insightseg_core.data.policy import Rule
from insightseg_core.errors import InputError
from tests.label_studio import configs
from tests.label_studio.configs import combined, view
from tests.support.needs import ROOT


@pytest.mark.parametrize(
    ("xml", "cause"),
    [
        ("", "not valid XML"),
        ("<View><Image></View>", "not valid XML"),
        ('<View><Text name="t" value="$t"/></View>', "no <Image> tag"),
        (view('<Choices name="c" toName="photo"><Choice value="a"/></Choices>'), 'no <BrushLabels toName="photo">'),
        (view('<Brush name="b" toName="photo"/>'), "<Labels> beside <Brush>"),
        (view('<BrushLabels name="b" toName="photo" value="$labels"/>'), "with a <Label> in it"),
        (combined("Brush").replace('toName="photo"', 'toName="other"'), "no <BrushLabels"),
        (combined("Brush").replace('value="$url"', 'valueList="$urls"'), "valueList"),
        (combined("Brush", '<Label value="Car"/><Label value="car"/>'), "given twice"),
    ],
)
def test_an_unusable_config_is_refused_by_name(xml, cause):
    with pytest.raises(InputError, match=cause):
        parse_config(xml)


def test_a_config_cannot_read_files(tmp_path):
    (tmp_path / "labels.xml").write_text('<Label value="secret"/>')
    entity = f'<!DOCTYPE View [<!ENTITY more SYSTEM "{(tmp_path / "labels.xml").as_uri()}">]>'
    assert parse_config(entity + combined("Brush", '<Label value="red"/>&more;')).labels == ("red",)


def test_each_label_goes_to_the_finest_control_that_has_it():
    config = parse_config(
        view(
            '<RectangleLabels name="r" toName="photo"><Label value="Car"/><Label value="sign"/></RectangleLabels>',
            '<!-- roads --><polygonlabels name="p" toname="photo"><label value="road"/></polygonlabels>',
            '<BrushLabels name="b" toName="photo"><Label value="car"/></BrushLabels>',
            '<RectangleLabels name="s" toName="photo" smartOnly="true"><Label value="box"/></RectangleLabels>',
        )
    )
    tools = {label: output.tool for label, output in config.outputs.items()}
    assert tools == {"car": Tool.BRUSH, "road": Tool.POLYGON, "sign": Tool.RECTANGLE}


@pytest.mark.parametrize(
    ("xml", "labels"),
    [
        (configs.SAM, ("red", "blue")),
        (configs.SAM_SMART_LABELS, ("red", "blue")),
        (configs.SAM_SIGNED_ALIASES, ("1", "2")),
    ],
)
def test_the_sam_examples_give_brushes(xml, labels):
    config = parse_config(xml)
    assert config.labels == labels
    assert {output.tool for output in config.outputs.values()} == {Tool.BRUSH}


def test_guidelines_come_from_instructions_and_hints():
    policy = parse_config(combined("Brush", '<Label value="car" hint="No buses."/>')).policy("<p>No shadows.</p>")
    assert policy.rules == (Rule("No shadows."), Rule("No buses.", "car"))


@pytest.mark.parametrize(
    ("value", "data", "url"),
    [
        ("$url", {"url": " a.png\n"}, "a.png"),
        ("$url", {"$undefined$": "a.png"}, "a.png"),
        ("$shot.url", {"shot": {"url": "a.png"}}, "a.png"),
        ("$views[1]", {"views": ["a.png", "b.png"]}, "b.png"),
        ("$views.0", {"views": ["a.png"]}, "a.png"),
        ("$shot.views[0].src", {"shot": {"views": [{"src": "a.png"}]}}, "a.png"),
        ("https://example.com/$folder/$n", {"folder": "x", "n": 3}, "https://example.com/x/3"),
    ],
)
def test_the_image_address(value, data, url):
    assert parse_config(combined("Brush").replace("$url", value)).image_url(data) == url


@pytest.mark.parametrize("data", [{}, {"url": None}, {"url": ""}, {"url": ["a.png"]}])
def test_a_task_with_no_image_address(data):
    with pytest.raises(InputError, match='under "url"'):
        parse_config(combined("Brush")).image_url(data)


@pytest.mark.parametrize("tool", Tool)
def test_templates_work_as_shipped_and_keep_labels_as_text(tool):
    assert parse_config((ROOT / "label_config" / f"{tool}.xml").read_text()).outputs["Person"].tool is tool
    labels = ('a"/><Header value="x', "Piéton & <b>")
    config = parse_config(with_labels(template(labels, tool), ["PIÉTON & <B>", "new"]))
    assert config.labels == (*labels, "new")
    assert config.has_report
