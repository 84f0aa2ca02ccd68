"""TLS over a socket that never blocks."""

import os
import socket
import ssl
from contextlib import suppress
from typing import TypeAlias

from ._errors import Error

# Whom a client trusts: a file of CA certificates, a context of the caller's own, or the system.
TlsTrust: TypeAlias = str | os.PathLike[str] | ssl.SSLContext | None

SEND_SIZE = 1 << 18  # of the bytes that are encrypted together
RECORD_SIZE = 18 << 10  # more than any record holds


def make_context(trust: TlsTrust) -> ssl.SSLContext:
    """Unless it is the caller's own, the context verifies the certificate and the host's name."""
    if isinstance(trust, ssl.SSLContext):
        return trust
    path = os.fspath(trust) if trust is not None else os.environ.get("TENSORD_CA_FILE")
    try:
        return ssl.create_default_context(cafile=path or None)
    except ssl.SSLError:
        raise Error("invalid_argument", f"the CA file {path} holds no PEM certificate") from None
    except OSError as error:
        raise Error("not_found", f"cannot read the CA file {path}: {error.strerror}") from error


class TlsSocket:
    """The part of a socket's interface that a `Wire` uses.

    `ssl.SSLSocket` would make a system call for each record, and could raise SIGPIPE.
    """

    def __init__(self, plain: socket.socket, context: ssl.SSLContext, host: str) -> None:
        """Shakes hands, while `plain` still blocks."""
        self._plain = plain
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._unsent = memoryview(b"")
        self._taken = 0  # the bytes of the caller's that `_unsent` stands for
        while not self._shake_hands():
            if not (received := plain.recv(RECORD_SIZE)):
                raise ConnectionError("it hung up in the TLS handshake")
            self._incoming.write(received)

    def _shake_hands(self) -> bool:
        try:
            self._tls.do_handshake()
        except ssl.SSLWantReadError:
            return False
        finally:
            self._plain.sendall(self._outgoing.read())
        return True

    def send(self, data: memoryview, flags: int) -> int:
        """After BlockingIOError, the next call must offer the same data."""
        if not self._taken:
            self._taken = self._tls.write(data[:SEND_SIZE])
            self._unsent = memoryview(self._outgoing.read())
        while self._unsent:
            self._unsent = self._unsent[self._plain.send(self._unsent, flags) :]
        taken, self._taken = self._taken, 0
        return taken

    def recv_into(self, buffer: memoryview) -> int:
        """Leaves room for a record that began earlier, so nothing stays where poll is blind."""
        received = self._plain.recv_into(buffer[:-RECORD_SIZE])
        self._incoming.write(buffer[:received])
        size = 0
        with suppress(ssl.SSLWantReadError):
            # The stubs have read() return bytes even when it is given a buffer.
            while count := self._tls.read(RECORD_SIZE, buffer[size:]):  # type: ignore[arg-type]
                size += count  # type: ignore[operator]
            # The peer has ended TLS, but may keep the socket open. This lets poll see the end.
            with suppress(OSError):
                self._plain.shutdown(socket.SHUT_RD)
        if received and not size:
            raise BlockingIOError
        return size
