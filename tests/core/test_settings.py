import pytest

from dalsegno import DalSegnoError
from dalsegno.settings import read_settings


def test_the_token_that_up_left_is_sent_only_to_its_own_service(tmp_path):
    (tmp_path / "url").write_text("http://127.0.0.1:8000\n")
    (tmp_path / "token").write_text("local\n")
    assert read_settings(home=tmp_path).connection() == ("http://127.0.0.1:8000", "local")
    assert read_settings(home=tmp_path, url="http://127.0.0.1:9000/").connection() == ("http://127.0.0.1:9000", None)


def test_a_bad_setting_is_named_by_its_variable(monkeypatch):
    monkeypatch.setenv("DALSEGNO_LEASE_SECONDS", "soon")
    with pytest.raises(DalSegnoError, match="DALSEGNO_LEASE_SECONDS"):
        read_settings()
