"""Keeps host names, user names, paths and credentials out of text that is stored or posted."""

import builtins
import getpass
import re
import socket
from contextlib import suppress
from pathlib import Path

from asv_jax.system.credentials import redact_credentials

_URL = re.compile(
    r"""\b(?!file:)([a-z][a-z0-9+.-]{1,20}://)(?:[^/\s]*@)?([^/\s?#'"]*)([^\s'"<>]*[^\s'"<>).,;:])?""", re.I
)
# JAX's messages point to these, and their paths hold nothing private.
_PUBLIC_PAGE = re.compile(r"(docs\.jax\.dev|jax\.readthedocs\.io|numpy\.org|github\.com/(jax-ml|google|openxla))/[^?]*")
_NAME = r"""[^\s/'"]+(?: [^\s/'"]+){0,3}"""
_FILE_SCHEME = re.compile(r"\bfile:(//[^/\s]*)?(?=/)", re.IGNORECASE)
_PATH_START = r"(?<![\w/.)])(?<!:(?=//))"
_HOME = re.compile(
    rf"""{_PATH_START}(?:/[^\s/'"]+)*?/(?:home\d*|[Uu]sers)/"""
    rf"""(?:{_NAME}(?=['"])|[^\s/'":,;)]+(?![^\s'":,;)])(?! {_NAME}/))"""  # only quotes show that a name has spaces
)
_DIRECTORIES = re.compile(rf"{_PATH_START}(?:~[\w.-]*)?/(?:{_NAME}/)+")
_DATABASE_SCHEME = re.compile("postgres|mysql|mariadb|mongodb|redis|amqp|mssql|oracle|jdbc", re.IGNORECASE)
# A user or host of one of these names identifies nobody, and the word is common in JAX's messages.
_GENERIC_NAMES = {
    *("root", "admin", "user", "ubuntu", "runner", "jovyan", "vscode", "docker", "app", "dev", "test", "main"),
    *("localhost", "node", "host", "jax", "cpu", "gpu", "tpu", "cuda", *dir(builtins)),
}
MAX_REASON_LENGTH = 400  # characters
# A query that is quoted without its address, as in "Max retries exceeded with url: /x?sig=..."
_QUERY = re.compile(r"""\?[\w.%-]+=[^\s'"<>)]*""")


def _strip_url_path(url: re.Match[str]) -> str:
    """A token can be anywhere in a path or query, and looks like any other word."""
    scheme, host, rest = url[1], url[2], url[3] or ""
    if _DATABASE_SCHEME.match(scheme):
        return f"{scheme}..."
    if _PUBLIC_PAGE.fullmatch(host + rest) or rest in ("", "/"):
        return scheme + host + rest
    return f"{scheme}{host}/..."


def redact_urls_and_credentials(text: str) -> str:
    return redact_credentials(_QUERY.sub("?...", _URL.sub(_strip_url_path, text)))


def get_host_names() -> list[str]:
    host = socket.gethostname()
    return list(dict.fromkeys([host, host.split(".")[0]]))


def redact_paths(text: str) -> str:
    """Reduce each absolute path in `text` to its last component, or to `~` if it is a home directory."""
    return _DIRECTORIES.sub(".../", _HOME.sub("~", _FILE_SCHEME.sub("", text)))


def _mask_name(text: str, name: str, mask: str) -> str:
    word = rf"(?<![^\W_]){re.escape(name)}(?![^\W_])"
    if name in _GENERIC_NAMES:
        return re.sub(rf"{word}(?=@)|(?<=@){word}", mask, text)
    # The first alternative leaves the names of JAX's and NumPy's functions alone.
    return re.sub(rf"(\b(?:jax|jnp|lax|np|numpy)\.[\w.]+)|{word}", lambda match: match[1] or mask, text)


def redact_text(text: str) -> str:
    text = redact_paths(redact_urls_and_credentials(text))
    names = [(host, "<host>") for host in get_host_names()]
    with suppress(KeyError, OSError, RuntimeError):  # containers can run as a user with no name or home
        names += [(name, "<user>") for name in (getpass.getuser(), Path.home().name) if name]
    for name, mask in names:
        text = _mask_name(text, name, mask)
    return text


def redact_and_truncate(text: str, max_length: int = MAX_REASON_LENGTH) -> str:
    """Redact `text` and then truncate it. In the other order, the start of a credential would go unrecognised."""
    redacted = redact_text(text)
    return redacted if len(redacted) <= max_length else redacted[: max_length - 3] + "..."
