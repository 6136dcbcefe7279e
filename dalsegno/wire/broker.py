"""The Celery app, as both its ends configure it. Messages are only hints: the database is the truth."""

from __future__ import annotations

from urllib.parse import parse_qs, urlencode, urlsplit

from celery import Celery


def node_queue(node: str) -> str:
    return f"dalsegno.node.{node}"


def is_embedded(url: str) -> bool:
    return url.startswith("sqla+")


def _verifying(url: str) -> str:
    """Left alone, Kombu takes any certificate. The defaults go in the URL, since its options replace all others."""
    parts = urlsplit(url)
    if parts.scheme != "rediss":
        return url
    options = {"ssl_cert_reqs": ["required"]} | parse_qs(parts.query)
    if options["ssl_cert_reqs"][0] not in ("none", "CERT_NONE"):
        options.setdefault("ssl_check_hostname", ["true"])
    return parts._replace(query=urlencode(options, doseq=True)).geturl()


def make_app(url: str) -> Celery:
    app = Celery("dalsegno", broker=_verifying(url), set_as_current=False)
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
