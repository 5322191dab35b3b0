import pytest

from insightseg_core.errors import InputError
from insightseg_core.formats.labelled import ImageFolder


def match(tmp_path, files, names):
    for file in files:
        (tmp_path / "train" / file).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "train" / file).touch()
    folder = ImageFolder(tmp_path / "train")
    found = folder.match(names).values()
    return [str(file) if isinstance(file, InputError) else folder.name_of(file) for file in found]


@pytest.mark.parametrize(
    ("files", "name", "expected"),
    [
        (["a/1.jpg", "b/1.jpg", "1.jpg"], "b/1.jpg", "b/1.jpg"),
        (["a/1.jpg", "b/1.jpg", "1.jpg"], "1.jpg", "1.jpg"),
        (["a/1.jpg", "b/1.jpg", "1.jpg"], "./a/1.jpg", "a/1.jpg"),
        (["a/1.jpg", "b/1.jpg", "1.jpg"], "C:\\data\\b\\1.jpg", "b/1.jpg"),
        (["a/1.jpg", "b/2.jpg"], "2.jpg", "b/2.jpg"),
        (["1.jpg"], "/elsewhere/images/1.jpg", "1.jpg"),
        (["IMG 1.JPG"], "img 1.jpg", "IMG 1.JPG"),
        (["caf\u00e9.png"], "cafe\u0301.png", "caf\u00e9.png"),
    ],
)
def test_a_name_finds_its_file(tmp_path, files, name, expected):
    assert match(tmp_path, files, [name]) == [expected]


@pytest.mark.parametrize(
    ("files", "name", "cause"),
    [
        (["a/1.jpg", "b/1.jpg"], "1.jpg", "could be a/1.jpg or b/1.jpg"),
        (["b/1.jpg"], "a/1.jpg", "no such image"),
        (["1.jpg", "../outside.jpg"], "../outside.jpg", "no such image"),
        (["1.jpg"], "", "no such image"),
    ],
)
def test_a_name_never_gets_another_images_file(tmp_path, files, name, cause):
    assert cause in match(tmp_path, files, [name])[0]


def test_of_two_names_for_one_file_only_the_one_with_its_folder_gets_it(tmp_path):
    val, train = match(tmp_path, ["1.jpg"], ["val/1.jpg", "train/1.jpg"])
    assert (train, "another image's" in val) == ("1.jpg", True)
    assert all("another image's" in cause for cause in match(tmp_path, ["1.jpg"], ["x/1.jpg", "y/1.jpg"]))
