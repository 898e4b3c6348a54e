"""What the gateway can ask for while a command runs. Most of it can only be made in here."""

import os
import socket

from .channel import Channel, Message
from .commands import CommandRunner


def _family(request: Message) -> int:
    return socket.AF_INET6 if ":" in request["host"] else socket.AF_INET


def _do(request: Message, runner: CommandRunner) -> list[int]:
    match request["type"]:
        case "listen":
            address = (request["host"], request["port"])
            return [socket.create_server(address, family=_family(request), backlog=512).detach()]
        case "socket":
            return [socket.socket(_family(request)).detach()]
        case "terminal":
            return list(os.openpty())
        case "signal" if leader := runner.leader:
            os.killpg(leader, request["number"])
        case "guard":
            runner.guard.add(request["paths"])
    return []


def serve(channel: Channel, runner: CommandRunner) -> None:
    while True:
        request = channel.receive()
        try:
            made = _do(request, runner)
        except OSError as error:
            channel.send({"error": error.errno})
            continue
        channel.send({"error": 0}, made)
        for descriptor in made:
            os.close(descriptor)
