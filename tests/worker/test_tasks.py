import sqlite3
from contextlib import closing

from dalsegno.worker.tasks import open_queue


def test_a_nodes_queue_in_the_embedded_broker_is_made_once_and_ahead(tmp_path):
    for _ in range(2):
        open_queue(f"sqla+sqlite:///{tmp_path}/broker.db", "a")
    with closing(sqlite3.connect(tmp_path / "broker.db")) as broker:
        assert broker.execute("SELECT name FROM kombu_queue").fetchall() == [("dalsegno.node.a",)]
