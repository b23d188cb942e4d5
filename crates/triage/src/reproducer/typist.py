"""Runs a program with a terminal as its standard input, and types a file's bytes there.

usage: typist.py INPUT PROGRAM [ARGUMENT...]

A byte that the terminal would act on, and not pass to the program, is left out. Where the terminal gives
the program whole lines, such a byte ends the line, and so does the end of the input.
"""

from __future__ import annotations

import fcntl
import os
import select
import struct
import subprocess
import sys
import termios as tty
import time

MAX_KEYS = 4000
# Seconds: for the program to set the terminal up, and before each later piece.
START_UP = 1.0
PAUSE = 0.05


def next_keys(terminal: int, rest: bytes) -> tuple[bytes, int]:
    """What to type next in the terminal's present modes, and how many bytes of `rest` that uses."""
    incoming, _, _, local, _, _, characters = tty.tcgetattr(terminal)

    def keys(modes: int, wanted: int, *places: int) -> set[int]:
        return {ord(characters[place]) for place in places if modes & wanted == wanted} - {0}

    extended = tty.ICANON | tty.IEXTEN
    left_out = (
        keys(local, tty.ISIG, tty.VINTR, tty.VQUIT, tty.VSUSP)
        | keys(incoming, tty.IXON, tty.VSTART, tty.VSTOP)
        | keys(local, tty.ICANON, tty.VERASE, tty.VKILL, tty.VEOF)
        | keys(local, extended, tty.VREPRINT, tty.VWERASE, tty.VLNEXT)
        | set(b"\r" if incoming & tty.IGNCR else b"")
    )
    line_ends = (
        keys(local, tty.ICANON, tty.VEOL)
        | keys(local, extended, tty.VEOL2)
        | set(b"\n" if local & tty.ICANON else b"")
        | set(b"\r" if incoming & tty.ICRNL else b"")
    )
    end_of_file = characters[tty.VEOF] if local & tty.ICANON else b""
    for at, byte in enumerate(rest[:MAX_KEYS]):
        if byte in left_out:
            return rest[:at] + end_of_file, at + 1
        if byte in line_ends:
            return rest[:at + 1], at + 1
    return rest[:MAX_KEYS] + end_of_file, MAX_KEYS


def main(path: str, command: list[str]) -> int:
    with open(path, "rb") as file:
        rest: bytes | None = file.read()
    keyboard, terminal = os.openpty()
    fcntl.ioctl(keyboard, tty.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    program = subprocess.Popen(command, stdin=terminal)
    time.sleep(START_UP)
    while program.poll() is None:
        if select.select([keyboard], [], [], PAUSE)[0]:
            os.read(keyboard, 1 << 16)
        elif rest is not None and not select.select([terminal], [], [], 0)[0]:
            keys, used = next_keys(terminal, rest)
            os.write(keyboard, keys)
            rest = rest[used:] if rest else None
    return program.returncode if program.returncode >= 0 else 128 - program.returncode


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.exit(main(sys.argv[1], sys.argv[2:]))
