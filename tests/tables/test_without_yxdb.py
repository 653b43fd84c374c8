"""Where sigilyx is not installed, only .yxdb is lost."""

import sys
from pathlib import Path

import pytest

from batchrunner import InputError


@pytest.mark.parametrize("files", [{"output": "out.yxdb"}, {"keys": "keys.yxdb"}])
def test_yxdb_is_refused_before_any_call(serve, fetch, monkeypatch, files):
    monkeypatch.setitem(sys.modules, "sigilyx", None)
    Path("keys.yxdb").write_bytes(b"Alteryx Database File")
    api = serve()
    with pytest.raises(InputError, match=r"Use CSV or Parquet instead.*pip install sigilyx"):
        fetch(api.url + "/{id}", **files)
    assert api.seen == []
    assert fetch(api.url + "/{id}").ok
