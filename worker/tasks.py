"""The Celery side of a worker. A task only hands an id to the agent, so it is short and may come twice."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from dalsegno.wire.broker import is_embedded, make_app, node_queue


def open_queue(broker_url: str, node: str) -> None:
    """Before the API knows of the node. On a database, Kombu fails one of two processes that make a queue at once."""
    if is_embedded(broker_url):
        with suppress(Exception), make_app(broker_url).connection_for_write() as connection:  # `consume` reports it
            connection.channel().queue_declare(node_queue(node))


def consume(broker_url: str, node: str, tasks: Mapping[str, Callable[[str], None]]) -> threading.Thread:
    """Work off the node's own queue, in a thread that leaves signals to the agent."""
    app = make_app(broker_url)

    def offer(name: str) -> None:
        @app.task(name=name, shared=False)
        def hand_on(subject: str) -> None:
            tasks[name](subject)

    for name in tasks:
        offer(name)

    def work() -> None:
        app.set_current()  # in this thread, where Celery looks its tasks up
        quiet = {"without_mingle": True, "without_gossip": True, "without_heartbeat": True}
        worker = app.WorkController(hostname=node, queues=[node_queue(node)], pool_cls="solo", concurrency=1, **quiet)
        worker.start()

    thread = threading.Thread(target=work, name="celery", daemon=True)
    thread.start()
    return thread
