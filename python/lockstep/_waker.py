"""How the library wakes asyncio's tasks.

Its thread writes to a socket, and so never waits for the GIL. A socket is the one thing that every
system's event loop can wait for. All the tasks of a loop share one pair, since macOS allows few
descriptors, and on Windows each new pair uses up a port for minutes.
"""

import asyncio
import socket
import weakref
from collections.abc import Callable
from contextlib import suppress

# By the id of their loop. Each lasts as long as a request holds it.
_wakers: "weakref.WeakValueDictionary[int, Waker]" = weakref.WeakValueDictionary()


class Waker:
    """One of the waiting tasks listens to the socket for all, and the others sleep."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._receiver, sender = socket.socketpair()
        for end in sender, self._receiver:
            end.setblocking(False)
            weakref.finalize(self, end.close).atexit = False  # the library may write until the end
        with suppress(OSError):  # only Windows makes the pair from TCP
            sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        self.descriptor = sender.fileno()
        self._has_listener = False
        # A future's result is whether its task must go on waiting.
        self._sleepers: dict[asyncio.Future[bool], Callable[[], bool]] = {}

    @staticmethod
    def of_running_loop() -> "Waker":
        loop = asyncio.get_running_loop()
        return _wakers.get(id(loop)) or _wakers.setdefault(id(loop), Waker(loop))

    async def wait_while(self, pending: Callable[[], bool]) -> None:
        """Calls `pending` after each wake, perhaps in another task, until it fails or is false."""
        try:
            is_pending = pending()
            while is_pending and self._has_listener:
                is_pending = await self._sleep(pending)
            if is_pending:
                await self._listen(pending)
        finally:
            if not self._has_listener and not self._loop.is_closed():
                self._appoint_listener()

    async def _sleep(self, pending: Callable[[], bool]) -> bool:
        future = self._loop.create_future()
        self._sleepers[future] = pending
        try:
            return await future
        finally:
            del self._sleepers[future]

    async def _listen(self, pending: Callable[[], bool]) -> None:
        self._has_listener = True
        try:
            # A listener that was cancelled may have taken a wake with it.
            self._rouse_ready()
            while pending():
                await self._loop.sock_recv(self._receiver, 1 << 16)
                await asyncio.sleep(0)  # a read that finds data lets no other task run
                self._rouse_ready()
        finally:
            self._has_listener = False

    def _rouse_ready(self) -> None:
        for future, pending in self._sleepers.items():
            try:
                if not future.done() and not pending():
                    future.set_result(False)
            except Exception as error:
                future.set_exception(error)

    def _appoint_listener(self) -> None:
        for future in self._sleepers:
            if not future.done():
                future.set_result(True)
                return
