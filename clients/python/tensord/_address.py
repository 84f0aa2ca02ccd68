"""Finding the daemon and its token."""

import os
import socket
import ssl
from pathlib import Path

from ._errors import Error, Unavailable
from ._tls import TlsSocket, TlsTrust, make_context
from ._wire import Wire

SYSTEM_ADDRESS = "unix:/run/tensord/tensord.sock"

# A call may rightly wait in silence for long. Only probes show that the peer's machine is gone.
TCP_OPTIONS = {"TCP_NODELAY": 1, "TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}


def default_addresses() -> list[str]:
    """The addresses to try, in order, when the caller names none."""
    if address := os.environ.get("TENSORD_ADDRESS"):
        return [address]
    if folder := os.environ.get("XDG_RUNTIME_DIR"):
        return [f"unix:{folder}/tensord.sock", SYSTEM_ADDRESS]
    folder = f"/tmp/tensord-{os.getuid()}"
    if _is_foreign(folder):
        return [SYSTEM_ADDRESS]
    return [f"unix:{folder}/tensord.sock", SYSTEM_ADDRESS]


def _is_foreign(folder: str) -> bool:
    """Anyone can make a folder in /tmp, and would then be sent our prompts and our token."""
    try:
        return os.lstat(folder).st_uid != os.getuid()
    except OSError:
        return False


def default_token() -> str | None:
    """The token in the file that TENSORD_TOKEN_FILE names, if it names one."""
    path = os.environ.get("TENSORD_TOKEN_FILE")
    if not path:
        return None
    try:
        token = Path(path).read_text(encoding="utf-8-sig").strip(" \t\r\n")
    except OSError as error:
        raise Error("not_found", f"cannot read the token file {path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise Error("invalid_argument", f"the token file {path} is not UTF-8 text") from None
    if not token:
        raise Error("invalid_argument", f"the token file {path} is empty")
    return token


def _configure_tcp(connection: socket.socket) -> None:
    for name, value in TCP_OPTIONS.items():
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


class Dialer:
    """Opens connections. Once an address has answered, it keeps to that one."""

    def __init__(self, address: str | None, token: str | None, tls: TlsTrust) -> None:
        self._candidates = [address] if address else default_addresses()
        self._token = token
        self._context: ssl.SSLContext | None = None
        if self._candidates[0].startswith("tls:"):
            self._context = make_context(tls)
        elif tls is not None:
            raise Error(
                "invalid_argument",
                f"tls is given, but {self._candidates[0]} is not encrypted: use tls:HOST:PORT",
            )

    def token(self) -> str | None:
        """A file is read each time, since a daemon may come back with a new token."""
        return default_token() if self._token is None else self._token

    def dial(self, timeout: float | None) -> Wire:
        """Makes the first connection."""
        failures = []
        for candidate in self._candidates:
            try:
                wire = self._open(candidate, timeout)
            except Error:
                raise
            except OSError as error:
                failures.append(f"{candidate} ({error.strerror or error})")
            else:
                self._candidates = [candidate]
                return wire
        raise Unavailable(
            f"no daemon answers at {' or '.join(failures)}. "
            "Start one with: tensord --model openai-community/gpt2"
        )

    def redial(self, timeout: float) -> tuple[Wire, str | None]:
        """Returns a new connection, and the token to show on it."""
        token = self.token()
        try:
            return self._open(self._candidates[0], timeout), token
        except Error:
            raise
        except OSError as error:
            raise Unavailable(str(error.strerror or error)) from None

    def _open(self, address: str, timeout: float | None) -> Wire:
        scheme, _, place = address.partition(":")
        host, _, port = place.rpartition(":")
        host = host.strip("[]")

        if scheme == "unix" and place:
            connection = socket.socket(socket.AF_UNIX)
        elif scheme in ("tcp", "tls") and host and port.isdecimal() and int(port) < 65536:
            connection = socket.create_connection((host, int(port)), timeout)
        else:
            raise Error(
                "invalid_argument",
                f"'{address}' is not an address: use unix:PATH or tcp:HOST:PORT, or tls:HOST:PORT",
            )
        try:
            if scheme == "unix":
                connection.settimeout(timeout)
                connection.connect(place)
            else:
                _configure_tcp(connection)
            return Wire(connection, address, self._secure(connection, address, host))
        except BaseException:
            connection.close()
            raise

    def _secure(self, connection: socket.socket, address: str, host: str) -> TlsSocket | None:
        if self._context is None:
            return None
        try:
            return TlsSocket(connection, self._context, host)
        except ssl.SSLCertVerificationError as error:
            raise Unavailable(
                f"the certificate of {address} is refused: {error.verify_message.rstrip('.')}. "
                "Use a name that it holds, and give a private CA's file in tls= or TENSORD_CA_FILE"
            ) from None
        except OSError as error:
            raise Unavailable(
                f"cannot start TLS with {address}: {error.strerror or error}. "
                "The daemon's own ports speak none, and take tcp:HOST:PORT"
            ) from None
