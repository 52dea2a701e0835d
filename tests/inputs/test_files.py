"""Writing files."""

import errno

import pytest

from gpuvec.inputs.errors import InputError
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


def test_a_path_that_cannot_be_opened_is_bad_input_and_a_full_disk_is_not(tmp_path):
    with pytest.raises(InputError, match="choose another path"), write_whole(tmp_path):
        pass
    for number, said in (errno.ENOSPC, "make room on the disk"), (errno.EIO, "as it was"):
        with pytest.raises(OSError, match=said), write_whole(tmp_path / "out.csv"):
            raise OSError(number, "as it was")
    assert not list(tmp_path.iterdir())
