import pytest

from oddsmith_core.batches import NO_LABEL
from oddsmith_core.data.labels import Classes


@pytest.mark.parametrize(
    "label", [1, "1", 1.0, "1.0", "+1", "1.000e+00", True, "TRUE", "yes", "Spam ", " click"]
)
def test_positive_spellings(label):
    assert Classes().parse(label) == 1


@pytest.mark.parametrize("label", [0, -1, "0", "-1.0", 0.0, "0E-10", False, "No", "ham"])
def test_negative_spellings(label):
    assert Classes().parse(label) == 0


@pytest.mark.parametrize("label", [None, "", "  "])
def test_a_blank_is_no_label_rather_than_a_negative(label):
    assert Classes().parse(label) == NO_LABEL


@pytest.mark.parametrize("label", ["maybe", 2, 0.5, [1], {"a": 1}, "10", "1e-10"])
def test_anything_else_is_refused_with_the_way_out(label):
    with pytest.raises(ValueError, match="--classes"):
        Classes().parse(label)


def test_named_classes_take_only_their_own_names():
    classes = Classes(("2", "1", "Cat"))
    assert [classes.parse(label) for label in (2.0, 1, " cAT")] == [0, 1, 2]
    with pytest.raises(ValueError, match="'spam'"):
        classes.parse("spam")


def test_names_that_differ_only_in_case_stay_apart():
    assert [Classes(("a", "A")).parse(label) for label in "aA"] == [0, 1]
