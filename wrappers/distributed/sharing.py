"""Shares one curriculum between the processes of one machine. See `docs/distributed.md`."""

import atexit
import copy
import multiprocessing
import os
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Client, Connection, answer_challenge, deliver_challenge, wait
from pathlib import Path
from typing import Any

from gym_atlas.wrappers.curricula.base import Curriculum
from gym_atlas.wrappers.distributed.remote import RemoteCurriculum, RequestHandler

_KEY_BYTES = 32


class SharedCurriculum(RemoteCurriculum):
    """Serve a curriculum from this process. Copies of this object in other processes are proxies.

    >>> with SharedCurriculum(PLR()) as shared:
    ...     env = CurriculumWrapper(gym.make("Atlas-OneRoom-v0"), shared)  # in each worker
    ...     observation, info = env.reset()
    ...     shared.stats()["episodes"]
    0

    Args:
        curriculum: The curriculum to share.

    Raises:
        ValueError: If `curriculum` is not a `Curriculum`, or is already shared.
        RuntimeError: If it is created in a daemonic worker process.
    """

    def __init__(self, curriculum: Curriculum) -> None:
        super().__init__(curriculum)
        if multiprocessing.current_process().daemon:  # which can have no workers of its own
            raise RuntimeError(
                "a SharedCurriculum that is made in a worker process reaches no other worker: "
                "make it once, in the main process, and let each environment's function use it"
            )
        server = _Server(RequestHandler(curriculum))
        self._server: _Server | None = server
        self._address, self._key, self._thread_state = (
            server.address,
            server.key,
            _ThreadConnection(),
        )

    def close(self) -> None:
        if self._server is not None:
            self._server.close()

    def apply[Result](self, function: Callable[[Any], Result]) -> Result:
        # The owner must not unpickle its own classes: cloudpickle would detach them from their
        # module's globals.
        if (server := self._server) is not None:
            with server.lock:
                if server.handler is not None:
                    return copy.deepcopy(function(server.handler.curriculum))
        return super().apply(function)

    def _exchange(self, request: bytes) -> bytes:
        thread_state = self._thread_state
        # Detach the connection until the response arrives, so that after an interrupt the next
        # call does not read this call's response.
        connection, thread_state.connection = thread_state.connection, None
        try:
            if connection is None or thread_state.process_id != os.getpid():
                connection = Client(self._address, "AF_UNIX", self._key)
            connection.send_bytes(request)
            response = connection.recv_bytes()
        except (OSError, EOFError) as error:
            raise ConnectionError(
                f"the SharedCurriculum of process {self._process} cannot be reached: it has been "
                "closed, or that process has ended or is on another machine"
            ) from error
        thread_state.connection, thread_state.process_id = connection, os.getpid()
        return response

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_server": None, "_thread_state": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _thread_state=_ThreadConnection())


class _ThreadConnection(threading.local):
    """One thread's connection. A forked process inherits it, and must open another."""

    connection: "Connection | None" = None
    process_id = 0


class _Server:
    """Serves requests on a Unix socket, with one thread per connection.

    The lock is never held during I/O with a worker, so no worker can block another.

    Attributes:
        lock: Guards `handler`. Enter it directly: a KeyboardInterrupt inside a context manager that
            is written in Python could leave it held.
        handler: None once closed, or in a forked child.
    """

    def __init__(self, handler: RequestHandler) -> None:
        self.handler: RequestHandler | None = handler
        self.lock = threading.RLock()
        self._threads: dict[Connection, threading.Thread] = {}
        self._socket_directory = tempfile.mkdtemp(prefix="atlas-")  # only this user may enter it
        self.address, self.key = str(Path(self._socket_directory, "socket")), os.urandom(_KEY_BYTES)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._shutdown_reader, self._shutdown_writer = multiprocessing.Pipe(duplex=False)

        # Forks wait for the lock, so a child inherits no partial call and no untracked socket.
        os.register_at_fork(
            before=self.lock.acquire,
            after_in_parent=self.lock.release,
            after_in_child=self._close_after_fork,
        )
        atexit.register(self.close)
        self._accept_thread = threading.Thread(target=self._accept_connections, daemon=True)
        self._accept_thread.start()

    def close(self) -> None:
        with self.lock:
            if self.handler is None:
                return
            self.handler, threads = None, [self._accept_thread, *self._threads.values()]
            self._shutdown_writer.send_bytes(b"")
            for connection in self._threads:
                duplicate = socket.socket(fileno=os.dup(connection.fileno()))
                with duplicate, suppress(OSError):
                    duplicate.shutdown(socket.SHUT_RDWR)  # unlike closing, this wakes its reader
        for thread in threads:
            thread.join()
        self._close_files()
        shutil.rmtree(self._socket_directory, ignore_errors=True)

    def _accept_connections(self) -> None:
        with self._listener:  # if this thread fails, workers get an error instead of blocking
            while self._shutdown_reader not in wait([self._listener, self._shutdown_reader]):
                with self.lock, suppress(BlockingIOError, ConnectionAbortedError):
                    if self.handler is not None:
                        self._start_serving(self._listener.accept()[0])

    def _start_serving(self, worker_socket: socket.socket) -> None:
        worker_socket.setblocking(True)
        connection = Connection(worker_socket.detach())
        thread = threading.Thread(target=self._serve_connection, args=[connection], daemon=True)
        thread.start()
        self._threads[connection] = thread

    def _serve_connection(self, connection: Connection) -> None:
        try:
            deliver_challenge(connection, self.key)
            answer_challenge(connection, self.key)
            while True:
                request = connection.recv_bytes()
                with self.lock:
                    if self.handler is None:
                        return
                    response = self.handler.handle_request(request)
                connection.send_bytes(response)
        except (OSError, EOFError, multiprocessing.AuthenticationError):
            pass  # the worker disconnected, or failed authentication
        finally:
            with self.lock:
                del self._threads[connection]
                connection.close()

    def _close_after_fork(self) -> None:
        """Close the sockets in a forked child, so that workers can detect the owner's exit."""
        self.handler = None
        self._close_files()
        self.lock.release()

    def _close_files(self) -> None:
        self._listener.close()
        for connection in (self._shutdown_reader, self._shutdown_writer, *self._threads):
            connection.close()
