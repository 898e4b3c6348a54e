"""Joins the standard streams to a port on the sandbox's own loopback, as git's proxy command."""

import os
import socket
import sys
import threading


def main() -> None:
    host, port = sys.argv[1:]
    try:
        connection = socket.create_connection((host, int(port)))
    except OSError as error:
        sys.exit(f"fatal: unable to connect to {host}:{port}: {error.strerror}")

    def send() -> None:
        while data := os.read(0, 1 << 16):
            connection.sendall(data)
        connection.shutdown(socket.SHUT_WR)

    threading.Thread(target=send, daemon=True).start()
    while data := connection.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
