"""TCP servers and clients for the tests of ports and services."""

import contextlib
import socket
import socketserver
import threading

ECHO_SERVER = """
import socket, socketserver, sys
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
        self.request.sendall(b"bye")
class Server(socketserver.ThreadingTCPServer):
    address_family = socket.AF_INET6 if ":" in sys.argv[1] else socket.AF_INET
    allow_reuse_address = True
server = Server((sys.argv[1], int(sys.argv[2])), Echo)
open(f"listening-{sys.argv[2]}", "w").close()
server.serve_forever()
"""


def echo_command(port, address="127.0.0.1"):
    """Starts ECHO_SERVER, which the test has saved as echo.py, and waits until it listens."""
    wait = f"until rm listening-{port} 2>/dev/null; do sleep 0.02; done"
    return f"python3 -S echo.py {address} {port} & {wait}"


def client_command(port, address="127.0.0.1"):
    """Prints a server's greeting, or the error."""
    return f"cat < /dev/tcp/{address}/{port}"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def exchange(port, data=b"hello", address="127.0.0.1"):
    """Sends the data and an end, and returns all that comes back."""

    def send():
        with contextlib.suppress(OSError):
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)

    with socket.create_connection((address, port), timeout=30) as client:
        threading.Thread(target=send).start()
        with contextlib.suppress(ConnectionResetError), client.makefile("rb") as reader:
            return reader.read()
    return b""


def is_listening(port, address="127.0.0.1"):
    with contextlib.suppress(ConnectionRefusedError), socket.create_connection((address, port)):
        return True
    return False


@contextlib.contextmanager
def greeter(greeting, address="127.0.0.1", port=0):
    """Yields the port of a server that speaks first, and no HTTP."""

    class Greet(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.sendall(greeting.encode())

    with socketserver.ThreadingTCPServer((address, port), Greet) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.server_address[1]
        server.shutdown()
