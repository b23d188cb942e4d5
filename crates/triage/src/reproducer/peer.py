"""Plays the other end of a program's socket, on this machine only.

usage: peer.py server|client stream|datagram inet|path|abstract ADDRESS INPUT

The first word says what the program is. Start this first: it makes sure of the address, prints the
id of a process that does the rest, and returns.
"""

from __future__ import annotations

import contextlib
import ipaddress
import os
import re
import select
import socket
import sys
import time
from typing import Tuple, Union

Address = Union[str, bytes, Tuple[str, int]]

SEPARATOR = re.compile(b"\n--next-(message|connection)--\n")
MAX_CONNECTIONS = 16
DATAGRAM_LIMIT = 65507
# Seconds: for the program to open its socket, and of silence before the next message.
START_UP = 60
PAUSE = 0.3


def parse(family: str, text: str) -> tuple[int, Address]:
    if family == "path":
        return socket.AF_UNIX, text
    if family == "abstract":
        return socket.AF_UNIX, b"\0" + bytes.fromhex(text)
    name, _, port = text.rpartition(":")
    host = ipaddress.ip_address(name.strip("[]"))
    if port == "0":
        sys.exit("peer.py: the program picks a port at random; put that in the address")
    if host.is_unspecified:
        host = ipaddress.ip_address("127.0.0.1" if host.version == 4 else "::1")
    return socket.AF_INET6 if ":" in str(host) else socket.AF_INET, (str(host), int(port))


def claim(family: int, kind: int, address: Address) -> socket.socket:
    """Binding shows that the address is this machine's, and that nobody else would get the input."""
    own = socket.socket(family, kind)
    if kind == socket.SOCK_STREAM:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        own.bind(address)
    except OSError as error:
        sys.exit(
            f"peer.py: cannot use {address!a}: {error.strerror}\n"
            "  It must be an address of this machine, and one that nothing else has."
        )
    return own


def call(family: int, kind: int, address: Address, messages: list[bytes]) -> socket.socket:
    """Connects to a server once it is there."""
    deadline = time.monotonic() + START_UP
    while time.monotonic() < deadline:
        link = socket.socket(family, kind)
        try:
            if family == socket.AF_UNIX and kind == socket.SOCK_DGRAM:
                link.bind("")
            link.settimeout(1)
            link.connect(address)
            link.settimeout(None)
            if kind == socket.SOCK_DGRAM:
                # Only a refusal tells that nobody has the port yet.
                send(link, kind, messages[:1])
                del messages[0]
            return link
        except OSError:
            link.close()
            time.sleep(0.05)
    sys.exit(f"peer.py: the program did not open {address!a}")


def answer(own: socket.socket, kind: int) -> socket.socket:
    """Waits for a client."""
    own.settimeout(START_UP)
    if kind == socket.SOCK_STREAM:
        return own.accept()[0]
    own.connect(own.recvfrom(1)[1])
    return own


def send(link: socket.socket, kind: int, messages: list[bytes]) -> None:
    for message in messages:
        if kind == socket.SOCK_DGRAM:
            link.send(message[:DATAGRAM_LIMIT])
        else:
            link.sendall(message)
        drain(link, PAUSE)


def drain(link: socket.socket, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > 0 and select.select([link], [], [], left)[0]:
        if not link.recv(1 << 16):
            return


def split(data: bytes, max_connections: int) -> list[list[bytes]]:
    """The messages of each connection."""
    first, *rest = SEPARATOR.split(data)
    connections = [[first]]
    for separator, message in zip(rest[::2], rest[1::2]):
        if separator == b"connection" and len(connections) < max_connections:
            connections.append([])
        connections[-1].append(message)
    return connections


def main(role: str, kind_name: str, family_name: str, place: str, path: str) -> None:
    kind = socket.SOCK_DGRAM if kind_name == "datagram" else socket.SOCK_STREAM
    is_path = family_name == "path"
    family, address = parse(family_name, place)
    with open(path, "rb") as file:
        is_listener = role == "server" and kind == socket.SOCK_STREAM
        connections = split(file.read(), MAX_CONNECTIONS if is_listener else 1)

    own = claim(family, kind, address)
    if role == "server":
        own.close()
        if is_path:
            os.unlink(place)
    elif kind == socket.SOCK_STREAM:
        own.listen()
    if child := os.fork():
        print(child)
        return
    os.dup2(2, 1)

    links = []
    for messages in connections:
        # It fails once the program has hung up, or crashed.
        with contextlib.suppress(OSError):
            links.append(call(family, kind, address, messages) if role == "server" else answer(own, kind))
            if role == "client" and is_path:
                os.unlink(place)
            send(links[-1], kind, messages)
    streams = links if kind == socket.SOCK_STREAM else []
    for link in streams:
        with contextlib.suppress(OSError):
            link.shutdown(socket.SHUT_WR)
    for link in streams:
        with contextlib.suppress(OSError):
            drain(link, START_UP)


if __name__ == "__main__":
    if len(sys.argv) != 6:
        sys.exit(__doc__)
    main(*sys.argv[1:])
