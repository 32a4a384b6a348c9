import os
import socket
from pathlib import Path

Path("/app/greeter.sock").unlink(missing_ok=True)
with socket.socket(socket.AF_UNIX) as server:
    server.bind("/app/greeter.sock")
    server.listen()
    while True:
        with server.accept()[0] as client:
            print("a client came", flush=True)
            client.sendall(str(os.environ.get("GRETING")).encode())
