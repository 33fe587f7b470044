"""JSON messages, one per line, between the host, a server and its tasks."""

from __future__ import annotations

import json
import os
from typing import Any

Message = dict[str, Any]
READ_BYTES = 1 << 16


class MessageStream:
    """Unbuffered, since `select` cannot see a line that lies in a stream's buffer."""

    def __init__(self, read_descriptor: int, write_descriptor: int) -> None:
        self._read_descriptor, self._write_descriptor = read_descriptor, write_descriptor
        self._incomplete_line = bytearray()

    def fileno(self) -> int:
        return self._read_descriptor

    def send(self, message: Message) -> None:
        unsent = memoryview(f"{json.dumps(message)}\n".encode())
        while unsent:
            unsent = unsent[os.write(self._write_descriptor, unsent) :]

    def read_lines(self) -> list[bytes]:
        """Read once, and return the lines that this completes. Raise EOFError if the other side has ended."""
        try:
            chunk = os.read(self._read_descriptor, READ_BYTES)
        except ConnectionResetError:  # it ended without reading our last message
            chunk = b""
        if not chunk:
            raise EOFError
        self._incomplete_line += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._incomplete_line = self._incomplete_line.split(b"\n")
        return list(map(bytes, lines))
