"""Has the fork server run a module as this process would: fork_client.py SOCKET MODULE ARGUMENT...

It imports only built-in modules, since its start is what each command costs.
"""

import _signal
import _socket
import marshal
import posix
import sys

if __name__ == "__main__":
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(sys.argv[1])
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    server.sendall(marshal.dumps((sys.argv[2], sys.argv[3:], posix.getcwd(), posix.environ)))
    _signal.signal(_signal.SIGTERM, lambda number, _: server.sendall(bytes([number])))
    code = int(server.recv(16))
    if code < 0:
        _signal.signal(_signal.SIGTERM, _signal.SIG_DFL)
        posix.kill(posix.getpid(), -code)
    sys.exit(code)
