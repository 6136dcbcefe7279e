"""The Celery app, as both its ends configure it. Messages are only hints: the database is the truth."""

from __future__ import annotations

from celery import Celery


def node_queue(node: str) -> str:
    return f"dalsegno.node.{node}"


def is_embedded(url: str) -> bool:
    return url.startswith("sqla+")


def make_app(url: str) -> Celery:
    app = Celery("dalsegno", broker=url, set_as_current=False)
    app.conf.update(
        accept_content=["json"],
        task_ignore_result=True,
        task_publish_retry=False,  # what goes unclaimed is sent again anyway
        broker_connection_retry_on_startup=True,
        broker_connection_max_retries=None,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    if is_embedded(url):
        from kombu.transport.sqlalchemy import Transport

        Transport.polling_interval = 0.1  # as a transport option it would reach SQLAlchemy, and crash it
    else:
        app.conf.broker_transport_options = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_keepalive": True}
    return app
