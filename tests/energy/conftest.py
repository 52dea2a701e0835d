"""Files for the readers of counts."""

import pytest


@pytest.fixture
def saved(tmp_path):
    def save(text, name="counts.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / name

    return save
