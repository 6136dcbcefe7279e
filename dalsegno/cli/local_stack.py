"""The whole service in one process, as `up` and `demo` run it."""

from __future__ import annotations

import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from ..errors import DalSegnoError
from ..extras import require
from ..settings import Settings
from .display import errors


def on_stop_signal(action: Callable[[], None]) -> None:
    """The first signal asks nicely. Ctrl-C once more exits at once, and the jobs' keepers then end their ranks."""

    def handle(*_: Any) -> None:
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
        threading.Thread(target=action).start()  # a handler must take no lock that the main thread may hold

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, handle)


def _write_private(path: Path, text: str) -> None:
    path.touch(0o600)
    path.write_text(text + "\n")


@contextmanager
def local_stack(settings: Settings, port: int, slots: int) -> Iterator[tuple[str, Future[None]]]:
    """The API and one worker, in this process. Gives the URL, and the worker's end to wait for."""
    require("api", "worker")
    from filelock import FileLock, Timeout

    from dalsegno.api.access.auth import new_secret
    from dalsegno.api.app import create_app, listen, make_server
    from dalsegno.worker.agent import Agent

    settings.home.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(settings.home / "up.lock", timeout=0).acquire()
    except Timeout:
        raise DalSegnoError(f"`dalsegno up` is already running in '{settings.home}'") from None
    with lock, listen("127.0.0.1", port) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        token = settings.token.get_secret_value() if settings.token else settings.left_by_up("token") or new_secret()
        if not (settings.secret_key or settings.left_by_up("secret-key")):
            _write_private(settings.home / "secret-key", new_secret())
        key = settings.secret_key or SecretStr(str(settings.left_by_up("secret-key")))
        settings = settings.model_copy(update={"url": url, "token": SecretStr(token), "secret_key": key})
        server = make_server(create_app(settings, migrate=True, is_personal=True))
        serving = threading.Thread(target=server.run, args=([listener],), daemon=True)
        serving.start()
        agent, ended = Agent(settings, "local", slots, "127.0.0.1"), Future[None]()

        def work() -> None:
            try:
                agent.run()
                ended.set_result(None)
            except Exception as error:
                ended.set_exception(error)

        def leave() -> None:
            errors.print("Stopping; running jobs save first. Ctrl-C again stops at once.")
            agent.leave()

        threading.Thread(target=work, daemon=True).start()
        on_stop_signal(leave)
        try:
            while not agent.is_registered.wait(0.05) and not ended.done():
                pass
            _write_private(settings.home / "token", token)
            _write_private(settings.home / "url", url)
            yield url, ended
        finally:
            agent.leave()
            ended.result()
            server.should_exit = True  # last, since the worker needs it to publish
            serving.join()
