import getpass
import gzip
import json
import random
import socket
import string

import pytest

from asv_jax.commands.explain import traces
from asv_jax.system import redaction
from asv_jax.system.redaction import redact_text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("no '/home/ada lovelace/my data/x.npy'; 1/2/3", "no '.../x.npy'; 1/2/3"),
        ("<urlopen error file:///home/ada/data/x.npy>", "<urlopen error .../x.npy>"),
        ("FILE://node7/mnt/ada/x.npy", ".../x.npy"),
        ("Is a directory: '/home/ada'", "Is a directory: '~'"),
        ("Is a directory: '/home/ada/'", "Is a directory: '.../'"),
        ("cannot list '/Users/ada lovelace'", "cannot list '~'"),
        ("in /gpfs/home2/ada: nothing", "in ~: nothing"),
        ("/home/ada is not a file", "~ is not a file"),
        ("PATH=/opt/ada/bin:/home/ada/bin", "PATH=.../bin"),
        ("no ~ada/data/x", "no .../x"),
        ("at https://me:pw@example.org/a/b.", "at https://example.org/...."),
        ("https://example.org/T0KEN/simple/ refused", "https://example.org/... refused"),
        ("(https://example.org?token=abc)", "(https://example.org/...)"),
        ("s3://bucket/x?sig=abc", "s3://bucket/..."),
        ("Max retries exceeded with url: /x?sig=abc (Caused", "Max retries exceeded with url: /x?... (Caused"),
        ("See https://docs.jax.dev/en/latest/errors.html#a", "See https://docs.jax.dev/en/latest/errors.html#a"),
        ("https://docs.jax.dev/x?token=abc", "https://docs.jax.dev/..."),
        ("jit(f)/jit(main)/add", "jit(f)/jit(main)/add"),
        ("it is s3cr3t-value", "it is <secret>"),
        ("postgres://ada:pw@db.internal/prod is down", "postgres://... is down"),
        ("password=hunter22 and 'apiKey': 'open sesame'", "password=<secret> and 'apiKey': '<secret>'"),
        ("Authorization: Bearer abc.def-ghi", "Authorization: <secret> <secret>"),
        ("hf_" + "abcdefgh" * 4, "<secret>"),
        ("logged in with " + "0123456789abcdef" * 2 + "01234567", "logged in with <secret>"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\ndef", "<secret>"),
        ("jax.lax.custom_root failed at the square root", "jax.lax.custom_root failed at the square root"),
        ("key=[0 42], tokens: 4096, next_token=hello", "key=[0 42], tokens: 4096, next_token=hello"),
        ("test_matmul1024x1024float32 ConcretizationTypeError", "test_matmul1024x1024float32 ConcretizationTypeError"),
        (f"{getpass.getuser()}@{socket.gethostname()}", "<user>@<host>"),
    ],
)
def test_redact_text_removes_paths_names_and_secrets(monkeypatch, text, expected):
    monkeypatch.setenv("MY_TOKEN", "s3cr3t-value")
    assert redact_text(text) == expected


@pytest.mark.parametrize("name", ["OPENAI_APIKEY", "DB_PASS", "MYSQL_PWD", "WANDB_KEY", "PGPASSWORD", "GH_PAT"])
def test_the_value_of_a_secret_variable_is_redacted(monkeypatch, name):
    monkeypatch.setenv(name, "hunter2")
    assert redact_text("it is hunter2.") == "it is <secret>."


@pytest.mark.parametrize("user", ["root", "custom"])
def test_a_user_name_is_not_masked_in_a_name_of_jax(monkeypatch, user):
    monkeypatch.setattr(getpass, "getuser", lambda: user)
    assert redact_text("jax.lax.custom_root failed") == "jax.lax.custom_root failed"


def test_a_personal_user_name_is_masked_inside_a_file_name(monkeypatch):
    monkeypatch.setattr(getpass, "getuser", lambda: "ada")
    assert redact_text("no ada_data.csv for adam") == "no <user>_data.csv for adam"


def test_nearly_all_random_tokens_are_redacted():
    rng = random.Random(0)
    tokens = ["".join(rng.choices(string.ascii_letters + string.digits, k=rng.randrange(32, 65))) for _ in range(500)]
    assert sum(token in redact_text(f"got {token}.") for token in tokens) <= 5


@pytest.mark.parametrize("padding", range(0, 40, 3))
def test_truncation_leaves_no_part_of_a_secret(monkeypatch, padding):
    monkeypatch.setenv("MY_TOKEN", "zzzz-plain-words")
    assert "zz" not in redaction.redact_and_truncate("x " * padding + "zzzz-plain-words", 50)


def encode_field(number, content):
    length = [len(content)] if len(content) < 128 else [len(content) & 0x7F | 0x80, len(content) >> 7]
    return bytes([number << 3 | 2, *length]) + content


@pytest.mark.parametrize("length", [5, 47 - len("/home//a.py"), 300])
def test_trace_is_anonymized_without_changing_its_structure(length):
    def encode_xspace(directory, host):
        return encode_field(
            1, encode_field(2, b"/host:CPU") + encode_field(6, encode_field(1, directory + b"/a.py"))
        ) + encode_field(4, host)

    directory, host = b"/home/" + b"a" * length, socket.gethostname().encode()
    assert traces.anonymize_xplane(encode_xspace(directory, host)) == encode_xspace(
        b"/".ljust(len(directory), b"_"), b"_" * len(host)
    )
    events = {"name": f"{host.decode()} /host:CPU", "source": f"{directory.decode()}/a.py:3"}
    anonymized = json.loads(gzip.decompress(traces.anonymize_json(gzip.compress(json.dumps(events).encode()))))
    assert anonymized == {"name": "host /host:CPU", "source": ".../a.py:3"}
