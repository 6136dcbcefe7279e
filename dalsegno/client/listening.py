"""The part of the client that concerns blind listening tests."""

from __future__ import annotations

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from .. import schemas
from ..errors import DalSegnoError
from ..schemas import ListeningTest
from .connection import LONG_SECONDS, Connection, route


class ListeningClient(Connection):
    def create_listening_test(self, a: str, b: str, **options: Any) -> ListeningTest:
        """Between two checkpoints, evaluations or runs. The `options` are the rest of `NewListeningTest`."""
        body = {"a": a, "b": b} | options
        return self._call(ListeningTest, "POST", "/listening-tests", json=body, timeout=LONG_SECONDS)

    def listening_tests(self, project: str | None = None) -> list[ListeningTest]:
        """Newest first."""
        return list(self._pages(ListeningTest, "/listening-tests", {"project": project}))

    def listening_test(self, test_id: str) -> ListeningTest:
        """Its `results` are None until you have finished it, or it is closed."""
        return self._call(ListeningTest, "GET", route("listening-tests", test_id))

    def listening_pairs(self, test_id: str) -> list[schemas.ListeningPair]:
        """In your own order."""
        return list(self._pages(schemas.ListeningPair, route("listening-tests", test_id, "pairs"), {"limit": 1000}))

    def listening_sounds(self, pair: schemas.ListeningPair) -> tuple[bytes, bytes]:
        """The first and the second."""
        return self.transport.request("GET", pair.first).content, self.transport.request("GET", pair.second).content

    def vote(self, test_id: str, number: int, choice: schemas.Choice) -> None:
        path = route("listening-tests", test_id, "pairs", str(number), "vote")
        self.transport.request("PUT", path, json={"choice": choice})

    def finish_listening_test(self, test_id: str) -> ListeningTest:
        """Make your votes final, and get the results."""
        return self._call(ListeningTest, "POST", route("listening-tests", test_id, "finish"))

    def close_listening_test(self, test_id: str) -> ListeningTest:
        """End everyone's voting, for good."""
        return self._call(ListeningTest, "POST", route("listening-tests", test_id, "close"))

    def delete_listening_test(self, test_id: str) -> None:
        self.transport.request("DELETE", route("listening-tests", test_id))

    def export_listening_test(self, test_id: str, folder: str | Path) -> Path:
        """Write the votes as pairs that audio_diffusion tunes on, with their sounds. Gives the manifest."""
        if (manifest := Path(folder, "pairs.jsonl")).exists():
            raise DalSegnoError(f"'{manifest}' is already there; remove it, or choose another folder")
        with TemporaryDirectory() as scratch:
            self._fetch(route("listening-tests", test_id, "export"), file := Path(scratch, "zip"), timeout=LONG_SECONDS)
            with ZipFile(file) as archive:  # the manifest last, so that it is there only if its sounds are
                archive.extractall(folder, sorted(archive.namelist(), key=lambda name: name == manifest.name))
        return manifest
