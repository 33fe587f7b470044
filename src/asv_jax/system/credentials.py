"""Recognises credentials in text: by the name that they are given, by their format, and by their randomness.

The formats are listed here because detect-secrets, the usual source of them, has had no release since 2024 and lacks
those that JAX's users hold most: Hugging Face's and Weights & Biases'.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import pairwise

PLACEHOLDER = "<secret>"
MIN_SECRET_LENGTH = 4  # characters. A shorter value would match too much other text
MIN_EMBEDDED_LENGTH = 8  # from this length, a secret is also replaced inside a longer word
MIN_TOKEN_LENGTH = 32  # a run of letters and digits this long is no identifier, however regular it is
# The share of neighbouring characters that change between digits and letters, or to a capital. Random letters and
# digits give about 0.45, and identifiers under 0.25.
MIN_RANDOM_TRANSITIONS = 0.3

_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|credential|(?:api|access|private|auth|licen[cs]e)_?key|(?:^|_)\w*token$"
    r"|(?:^|_)(?:pass|pw|auth|authorization|cookie|dsn|pat)(?:_|$)|\w_pwd$"
)
# In the environment, these are credentials too. In JAX code they are a PRNG key and a unit of text.
_SECRET_VARIABLE = re.compile(r"_KEY|KEY$|TOKEN(?!IZER)|PASS$", re.IGNORECASE)
_NOT_SECRET = re.compile(r"true|false|none|null|[\d.]{1,5}|<\w+>", re.IGNORECASE)

_FORMATS = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY-----[\s\S]*?(?:-----END [A-Z ]*-----|\Z)"
    r"|\b(?:hf_|api_org_|gh[pousr]_|npm_|gsk_|r8_|[sr]k_live_)[A-Za-z0-9]{16,}"
    r"|\b(?:sk-|github_pat_|glpat-|wandb_v1_|xox[a-z]-|pypi-|AIza|ya29\.)[\w-]{16,}"
    r"|\b(?:AKIA|ASIA)[A-Z0-9]{16}\b"
    r"|\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"  # a JSON web token
    r"|(?<=\bBearer )[\w.~+/=-]{8,}"
)
_ASSIGNMENT = re.compile(r"""(?<![\w-])([\w-]{1,100})(["']? ?[:=] ?)(?=("[^"\n]*"|'[^'\n]*'|[^\s"',;)}]+))""")
_WORD = re.compile(r"[A-Za-z0-9]{20,}")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{32,}={0,2}")

_registered: set[str] = set()


@cache
def is_secret_name(name: str) -> bool:
    """Return whether a variable, key or option of this name holds a credential, in any style of spelling."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[ .-]+", "_", name).strip("_").lower()
    # `pad_token` and similar names belong to tokenizers.
    is_vocabulary = re.search(r"(?:^|_)(?:pad|[be]os|unk|sep|cls|mask|next|last|first|start|end|per)_token$", words)
    return bool(_SECRET_NAME.search(words)) and not is_vocabulary


def is_secret(name: str, value: str) -> bool:
    """A name such as `PARAMS_KEY` holds a credential only if its value is as long as one."""
    is_long_key = name.lower().endswith("key") and re.fullmatch(r"[\w+/=-]{16,}", value)
    is_plausible = len(value) >= MIN_SECRET_LENGTH and not _NOT_SECRET.fullmatch(value)
    return is_plausible and bool(is_secret_name(name) or is_long_key)


def register_secrets(values: Iterable[str]) -> None:
    """Redact `values` from all text from now on."""
    _registered.update(values)


def find_secret_arguments(arguments: list[str]) -> Iterator[str]:
    """Yield the values of options such as `--token VALUE`, `--api-key=VALUE` and `db.password=VALUE`."""
    for argument, following in pairwise([*arguments, ""]):
        name, separator, value = argument.partition("=")
        if is_secret_name(name) and (separator or (name.startswith("-") and not following.startswith("--"))):
            yield value if separator else following


def _list_known_secrets() -> list[str]:
    """Return the secret values, longest first, so that no secret is replaced in part."""
    named = (value for name, value in os.environ.items() if is_secret_name(name) or _SECRET_VARIABLE.search(name))
    values = {line.strip() for value in (*named, *_registered) for line in value.splitlines()}
    usable = (value for value in values if len(value) >= MIN_SECRET_LENGTH and not _NOT_SECRET.fullmatch(value))
    return sorted(usable, key=len, reverse=True)


def _compute_transition_rate(text: str) -> float:
    pairs = list(pairwise(filter(str.isalnum, text)))
    return sum(a.isdigit() != b.isdigit() or (a.islower() and b.isupper()) for a, b in pairs) / max(len(pairs), 1)


def _redact_random_word(match: re.Match[str]) -> str:
    word = match[0]
    is_mixed = not word.isalpha() and not word.isdigit()
    is_random = is_mixed and (len(word) >= MIN_TOKEN_LENGTH or _compute_transition_rate(word) >= MIN_RANDOM_TRANSITIONS)
    return PLACEHOLDER if is_random else word


def _redact_base64(match: re.Match[str]) -> str:
    text = match[0]
    has_both_cases = text not in (text.lower(), text.upper())
    return PLACEHOLDER if has_both_cases and _compute_transition_rate(text) >= MIN_RANDOM_TRANSITIONS else text


def _redact_assignments(text: str) -> str:
    parts, offset = [], 0
    for match in _ASSIGNMENT.finditer(text):
        value = match[3].strip("\"'")
        if is_secret(match[1], value) and match.start() >= offset:
            parts += [text[offset : match.end()], match[3].replace(value, PLACEHOLDER)]
            offset = match.end(3)
    return "".join([*parts, text[offset:]])


def redact_credentials(text: str) -> str:
    for secret in _list_known_secrets():
        if len(secret) >= MIN_EMBEDDED_LENGTH:
            text = text.replace(secret, PLACEHOLDER)
        else:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", PLACEHOLDER, text)
    text = _redact_assignments(_FORMATS.sub(PLACEHOLDER, text))
    return _WORD.sub(_redact_random_word, _BASE64.sub(_redact_base64, text))
