"""Where other nodes reach this one."""

from __future__ import annotations

import ipaddress
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

LOOPBACK = "127.0.0.1"


def own_address(api_url: str) -> str:
    """That of the route to the API. The host's name is second best, since Debian resolves it to 127.0.1.1."""
    for find in (lambda: _source_towards(api_url), lambda: socket.gethostbyname(socket.gethostname())):
        with suppress(OSError):
            if not ipaddress.ip_address(address := find()).is_loopback:
                return address
    return LOOPBACK


def _source_towards(url: str) -> str:
    parts = urlsplit(url)
    family, kind, _, _, target = socket.getaddrinfo(parts.hostname, parts.port or 443, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(target)  # which picks a route, and sends nothing
        return probe.getsockname()[0]


def interface_of(address: str) -> str | None:
    """`address` may also be a name."""
    with suppress(OSError):
        wanted = {found[4][0] for found in socket.getaddrinfo(address, None)}
        for name, own in psutil.net_if_addrs().items():
            if wanted & {one.address for one in own}:
                return name
    return None
