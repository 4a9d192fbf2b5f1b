"""The MCP server that an agent starts. It joins its standard input and output to the controller's socket.

It runs inside the agent's sandbox, and needs only the standard library. It ends only when the agent does:
an agent that outlived it would tell its model that the call had failed, and so make one more call.
"""

import os
import signal
import socket
import sys
import threading


def main(path: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    folder, name = os.path.split(path)
    os.chdir(folder)  # A socket's path has at most 108 bytes.
    controller = socket.socket(socket.AF_UNIX)
    controller.connect(name)
    threading.Thread(target=_pass_answers, args=(controller,), daemon=True).start()
    while chunk := os.read(0, 1 << 16):
        controller.sendall(chunk)
    os._exit(0)


def _pass_answers(controller: socket.socket) -> None:
    while chunk := controller.recv(1 << 16):
        sys.stdout.buffer.write(chunk)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main(sys.argv[1])
