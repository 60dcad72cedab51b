import pytest

from tests.mail.filters import letter


@pytest.mark.kafka
def test_explain_gives_a_messages_reasons_in_words(trained, tmp_path):
    path = tmp_path / "spam.eml"
    path.write_bytes(letter("spam", "explained"))
    text = trained.command("explain", path)
    assert text.startswith("Probability of spam 0.9") and "values)" not in text
    assert 'The words of the text, typical of spam: "' in text
