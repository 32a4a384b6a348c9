"""Starts and stops HAProxy, and keeps its list of keys in step with the store."""

import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from serving.errors import ServerError, ServingError
from serving.keys.store import KeyStore
from serving.keys.usage import USAGE_LOG

_HERE = Path(__file__).parent
_MAP = "keys.map"
_NOBODY = "65534"
_PATIENCE_SECONDS = 60
_HOST = re.compile(r"[A-Za-z0-9_.:-]+")


@dataclass(frozen=True, kw_only=True)
class ProxyOptions:
    host: str
    port: int
    certificate: Path
    private_key: Path
    server_url: str
    server_key: str | None


class KeyProxy:
    """Controls the HAProxy of one store. The caller holds the store's lock for any change."""

    def __init__(self, store: KeyStore) -> None:
        self._store = store
        self._folder = store.folder

    def pid(self) -> int | None:
        """Returns the id of the running proxy. It is asked, since a stored id could be stale."""
        found = re.search(r"(?m)^Pid: (\d+)", self._ask("show info") or "")
        return int(found[1]) if found else None

    def start(self, options: ProxyOptions) -> None:
        program = shutil.which("haproxy") or shutil.which("haproxy", path="/usr/sbin")
        if not program:
            raise ServingError(
                "HAProxy is not installed. Install 2.6 or later: apt install haproxy"
            )
        if self.pid():
            raise ServingError("The proxy is running. Stop it with `kimi-agent serve keys down`.")
        variables = _variables(options)
        self._link_certificate(options)
        entries = (f"{digest} {entry}\n" for digest, entry in self._entries().items())
        (self._folder / _MAP).write_text("".join(entries))
        log = self._folder / "proxy.log"
        with open(self._folder / USAGE_LOG, "ab") as usage, open(log, "wb") as errors:
            process = subprocess.Popen(
                [program, "-db", "-f", _HERE / "haproxy.cfg"],
                cwd=self._folder,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=usage,
                stderr=errors,
                start_new_session=True,
            )
        try:
            self._wait_for(process, log)
        except BaseException:
            process.kill()
            process.wait()
            raise

    def stop(self) -> bool:
        """Stops the proxy, and returns whether it was running."""
        pid = self.pid()
        if pid is None:
            return False
        os.kill(pid, signal.SIGTERM)
        while self.pid() == pid:
            time.sleep(0.02)
        return True

    def update(self) -> bool:
        """Gives a running proxy the store's keys, and returns whether one runs.

        There is no reload, so no older process goes on serving a kept-alive connection.
        """
        loaded = self._loaded()
        if loaded is None:
            return False
        wanted = self._entries()
        for digest, _ in loaded.items() - wanted.items():
            self._ask(f"del map {_MAP} {digest}")
        for digest, entry in wanted.items() - loaded.items():
            self._ask(f"add map {_MAP} {digest} {entry}")
        if self._loaded() not in (wanted, None):
            raise ServerError(
                "The proxy did not take the change. Run `serve keys down`, then `up`."
            )
        return True

    def _entries(self) -> dict[str, str]:
        return {k.sha256: f"{k.id}:{k.rate}" for k in self._store.read() if not k.revoked}

    def _loaded(self) -> dict[str, str] | None:
        listing = self._ask(f"show map {_MAP}")
        return None if listing is None else dict(re.findall(r"(?m)^0x\w+ (\w+) (\S+)$", listing))

    def _ask(self, command: str) -> str | None:
        """Returns the answer of HAProxy's control socket, or None if nothing listens there."""
        try:
            # A socket's path must be short, and the folder's may not be.
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                with socket.socket(socket.AF_UNIX) as control:
                    control.settimeout(_PATIENCE_SECONDS)
                    control.connect(f"/proc/self/fd/{folder}/control.sock")
                    control.sendall(f"{command}\n".encode())
                    with control.makefile() as answer:
                        return answer.read()
            finally:
                os.close(folder)
        except (FileNotFoundError, ConnectionError):
            return None
        except OSError as error:
            raise ServerError(
                f"The proxy in {self._folder} does not answer ({error}), so it may still accept "
                "a revoked key. End its haproxy process, and run `kimi-agent serve keys up`."
            ) from None

    def _link_certificate(self, options: ProxyOptions) -> None:
        """Links the files under the names that HAProxy pairs, so the private key is not copied."""
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(options.certificate, options.private_key, password="")
        except OSError as error:
            raise ServingError(
                f"Cannot use {options.certificate} with {options.private_key}: {error.strerror}. "
                "Give a PEM certificate as --cert, and its key, with no password, as --cert-key."
            ) from None
        for name, target in ("tls.pem", options.certificate), ("tls.pem.key", options.private_key):
            (self._folder / name).unlink(missing_ok=True)
            (self._folder / name).symlink_to(target.absolute())

    def _wait_for(self, process: subprocess.Popen[bytes], log: Path) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not self.pid():
            if process.poll() is not None or time.monotonic() > deadline:
                alerts = re.findall(r"(?m)^\[ALERT\].*? : (.+)", log.read_text(errors="replace"))
                cause = alerts[0].rstrip(".") if alerts else "it gave no cause"
                raise ServerError(f"HAProxy did not start: {cause}. Its log is {log}.")
            time.sleep(0.02)


def _variables(options: ProxyOptions) -> dict[str, str]:
    """Returns the values for haproxy.cfg. The server's key is in no file or command line."""
    server = urlsplit(options.server_url)
    name = server.hostname or ""
    if not _HOST.fullmatch(options.host):
        raise ServingError(f"--host takes an address, such as 0.0.0.0, not {options.host!r}.")
    if server.path or server.query or not _HOST.fullmatch(name):
        raise ServingError("The server's URL must look like http://10.0.0.5:30000, with no path.")
    tls = server.scheme == "https"
    variables = {
        "PROXY_SCRIPT": str(_HERE / "haproxy.lua"),
        "PROXY_ADDRESS": f"{options.host}:{options.port}",
        "PROXY_SERVER": f"{name}:{server.port or (443 if tls else 80)}",
        "PROXY_SERVER_HOST": server.netloc,
    }
    if options.server_key:
        variables["PROXY_SERVER_KEY"] = options.server_key
    if tls:
        authorities = os.environ.get("SSL_CERT_FILE")
        variables["PROXY_SERVER_TLS_NAME"] = name
        variables["PROXY_AUTHORITIES"] = (
            os.path.abspath(authorities) if authorities else "@system-ca"
        )
    if os.geteuid() == 0:
        variables["PROXY_ACCOUNT"] = _NOBODY
    return variables
