"""One port, served by several processes. Each is a replica like any other, and they end together."""

from __future__ import annotations

import multiprocessing
import os
import signal
import socket
import threading
from multiprocessing.connection import wait

from fastapi import FastAPI

from dalsegno.errors import DalSegnoError

from .app import make_server


def serve_in_processes(app: FastAPI, listener: socket.socket, count: int) -> None:
    app.state.service.database.engine.dispose()  # no two may share a connection
    forks = multiprocessing.get_context("fork")
    processes = [forks.Process(target=_serve, args=(app, listener, n)) for n in range(count)]
    for process in processes:
        process.start()
    asked: list[int] = []

    def end(number: int = 0, _: object = None) -> None:
        asked.append(number)
        for process in processes:
            process.terminate()

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, end)
    first = wait([process.sentinel for process in processes])[0]
    end()
    for process in processes:
        process.join()
    if not any(asked):
        status = next(process.exitcode for process in processes if process.sentinel == first)
        raise DalSegnoError(f"one of the API's processes ended with status {status}, so the others were stopped")


def _serve(app: FastAPI, listener: socket.socket, number: int) -> None:
    os.setpgid(0, 0)  # Ctrl-C reaches the parent alone; a second signal would cut the requests short
    app.state.monitor.process = str(number)
    server, parent = make_server(app), multiprocessing.parent_process()

    def outlive_no_parent() -> None:
        assert parent
        parent.join()
        server.should_exit = True

    threading.Thread(target=outlive_no_parent, daemon=True).start()
    server.run([listener])
