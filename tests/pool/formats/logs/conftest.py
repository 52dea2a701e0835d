import warnings

import pytest

from gpuvec.pool.formats.logs.read import read_log
from gpuvec.pool.model.keys import LogKeys


@pytest.fixture
def said():
    """The warnings of the latest `read`."""
    return []


@pytest.fixture
def read(tmp_path, said):
    def read(text, name="log.txt", **options):
        (tmp_path / name).write_bytes(text.encode())
        with warnings.catch_warnings(record=True, action="always") as caught:
            log = read_log(LogKeys(file=name, **options), tmp_path)
        said[:] = [str(warning.message) for warning in caught]
        return log

    return read
