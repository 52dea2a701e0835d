"""Writing files."""

import pytest

from gpuvec.inputs.files import write_whole


def test_a_file_is_written_whole_or_not_at_all(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_whole(path) as file:
        file.write("half")
        raise KeyboardInterrupt
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "old")]
    with write_whole(path) as file:
        file.write("new")
    assert [(each, each.read_text()) for each in tmp_path.iterdir()] == [(path, "new")]
