import pytest

from oddsmith.writing import write_whole


def test_an_interrupted_write_leaves_the_earlier_file(tmp_path):
    def pieces():
        yield b"half"
        raise KeyboardInterrupt

    path = tmp_path / "model"
    assert write_whole(path, [b"who", b"le"]) == 5
    with pytest.raises(KeyboardInterrupt):
        write_whole(path, pieces())
    assert path.read_bytes() == b"whole" and [*tmp_path.iterdir()] == [path]
