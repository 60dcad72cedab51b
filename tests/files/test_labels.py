import pytest

from oddsmith.errors import UserError
from oddsmith.files import open_rows
from oddsmith.settings import Settings
from tests.files.reading import read


@pytest.fixture
def labelled(saved):
    return lambda labels: saved("x,label\n" + "".join(f"x,{label}\n" for label in labels))


@pytest.mark.parametrize(
    ("labels", "settings", "classes"),
    [
        (["1", "1.0", "true", "Spam ", "0", "-1", "false", "maybe"], {}, ("0", "1")),
        (["dog", "Cat", "cat", "eel", "NA"], {}, ("Cat", "dog", "eel")),
        (["10", "9", "1", "0"], {}, ("0", "1", "9", "10")),
        (["good", "bad"], {"classes": ("good", "bad")}, ("good", "bad")),
        (["install", ""], {"unlabelled": "negative"}, ("not install", "install")),
        (["click", "impression"], {}, ("impression", "click")),
        (["fraud", "legit"], {}, ("legit", "fraud")),
        (["churned", "not_churned"], {}, ("not_churned", "churned")),
        (["spam", "wanted"], {}, ("wanted", "spam")),
        (["click", "install", "impression"], {"unlabelled": "negative"}, ("impression", "click", "install")),
        (["0E-10", "1.0000000000", "1.000e+00", "0.000e+00"], {}, ("0", "1")),
    ],
)
def test_the_classes_are_found(labelled, labels, settings, classes):
    with open_rows(labelled(labels), Settings(**settings)) as source:
        assert source.classes == classes


def test_a_stray_label_is_no_class_and_is_pointed_out(labelled, caplog):
    rows = read(labelled(["0", "1"] * 30 + ["maybe"]))
    assert [row.label for row in rows[-3:]] == ["0", "1", None]
    assert "'maybe' (1 in all, the first in row 61)" in caplog.text


@pytest.mark.parametrize(
    ("labels", "settings", "way_out"),
    [
        (["install", ""], {}, "--unlabelled negative"),
        (["a", "b"], {"classes": ("c", "d")}, "Check --classes"),
        (["good", "bad"], {}, "--classes bad,good"),
        (["1", "2"], {}, "--classes"),
        (["click", "purchase"], {}, "--classes"),
        (["click", "install", "purchase", ""], {"unlabelled": "negative"}, "the negative first"),
        (range(1001), {}, "Check --label-field"),
    ],
)
def test_labels_that_make_no_classes_are_refused(labelled, labels, settings, way_out):
    with pytest.raises(UserError, match=way_out):
        read(labelled(labels), **settings)
