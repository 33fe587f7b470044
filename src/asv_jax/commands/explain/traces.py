"""Anonymizes JAX's profiler traces: removes the host name, and reduces paths to file names."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path

from asv_jax.system.redaction import get_host_names, redact_paths

_LENGTH_DELIMITED = 2  # protobuf's wire type for strings


def _find_paths(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the offset and text of each absolute path. A string field is a tag, a 1-2 byte length and the text."""
    for slash in re.finditer(b"(?<=...)/", message, re.DOTALL):
        start = slash.start()
        third, second, last = message[start - 3 : start]
        tag, length = (third, (second & 0x7F) + (last << 7)) if second & 0x80 else (second, last)
        text = message[start : start + length]
        is_path = re.fullmatch(rb"(/[^/\x00-\x1f]+){2,}", text) and "\ufffd" not in text.decode(errors="replace")
        if tag & 7 == _LENGTH_DELIMITED and is_path:
            yield start, text


def anonymize_xplane(message: bytes) -> bytes:
    """Every string keeps its length, so that the messages around it stay valid."""
    masked = bytearray(message)
    for start, path in _find_paths(message):
        directory_length = path.rindex(b"/")
        masked[start : start + directory_length] = b"/".ljust(directory_length, b"_")
    for host in map(str.encode, get_host_names()):
        field = b"\x22" + bytes([len(host)])  # XSpace.hostnames
        masked = masked.replace(field + host, field + b"_" * len(host))
    return bytes(masked)


def anonymize_json(compressed: bytes) -> bytes:
    text = redact_paths(gzip.decompress(compressed).decode())
    for host in get_host_names():
        text = re.sub(rf'(?<="){re.escape(host)}(?=[" /:])', "host", text)
    return gzip.compress(text.encode())


def copy_anonymized_traces(source_directory: Path, target_directory: Path) -> None:
    """Copy the traces in the layout that TensorBoard expects, without the host name in their file names."""
    directory = target_directory / "plugins" / "profile" / "run"
    directory.mkdir(parents=True, exist_ok=True)
    for file in source_directory.glob("plugins/profile/*/*.xplane.pb"):
        (directory / "host.xplane.pb").write_bytes(anonymize_xplane(file.read_bytes()))
    for file in source_directory.glob("plugins/profile/*/*.trace.json.gz"):
        (directory / "host.trace.json.gz").write_bytes(anonymize_json(file.read_bytes()))
