import pytest

from support.api import Api


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def api(request, tmp_path):
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else ""
    api = Api(tmp_path, url)
    yield api
    api.service.database.engine.dispose()
