"""Names that are imported only when they are first used."""

import importlib
import sys

import pytest

SOURCE = """
from typing import TYPE_CHECKING
from gpuvec.runtime.deferred import on_first_use
if TYPE_CHECKING:
    from heavy_module import first, second as renamed
__getattr__ = on_first_use(__name__)
"""


def test_an_import_for_types_is_carried_out_when_its_name_is_used(tmp_path, monkeypatch, request):
    (tmp_path / "light_module.py").write_text(SOURCE)
    (tmp_path / "heavy_module.py").write_text("first, second = 1, 2")
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("light_module", "heavy_module"):
        request.addfinalizer(lambda name=name: sys.modules.pop(name, None))
    light = importlib.import_module("light_module")
    with pytest.raises(AttributeError, match="module 'light_module' has no attribute 'second'"):
        _ = light.second
    assert "heavy_module" not in sys.modules
    assert (light.first, light.renamed) == (1, 2)
