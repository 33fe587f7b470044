"""A reproducer holds only the code that it needs, without the private values in that code."""

import pytest

from asv_jax.commands.explain.redaction import redact_code
from asv_jax.system import credentials
from asv_jax.worker.survey import slice_for_reproducer, survey_file

CONFIG = '''
"""Private notes."""
import os, wandb
SCALE = 2
SIZE = 4 * SCALE
CUSTOMER = "acme"

def upload():
    wandb.log(CUSTOMER)

if __name__ == "__main__":
    upload()
'''


def slice_project(directory, main, entry_points):
    (directory / "config.py").write_text(CONFIG)
    (directory / "main.py").write_text(main)
    return slice_for_reproducer(directory / "main.py", directory, entry_points)


@pytest.mark.parametrize(
    "main",
    [
        "from config import SIZE, CUSTOMER\ndef setup(): return SIZE",
        "import config\ndef setup(): return config.SIZE",
        "import config as c\ndef setup(): return getattr(c, 'SIZE')",
        "from config import *\ndef setup(): return SIZE",
        "def setup():\n    from config import SIZE as n\n    return n",
    ],
)
def test_helper_module_is_sliced_to_referenced_names(tmp_path, main):
    assert slice_project(tmp_path, main, ["setup"])["helpers"] == {"config.py": "SCALE = 2\nSIZE = 4 * SCALE"}


def test_script_is_sliced_to_executed_statements(tmp_path):
    main = 'NOTE = "private"\ndef unused(): pass\ndef step():\n    "Private."\n    return 1\nresult = step()'
    assert slice_project(tmp_path, main, [])["statements"] == ["def step():\n    return 1", "result = step()"]


@pytest.mark.parametrize(
    "code",
    [
        "DB_PASSWORD = 'hunter22'",
        "password: str = 'hunter22'",
        "self.apiKey = b'hunter22'",
        "os.environ['HF_TOKEN'] = 'hunter22'",
        "login(user='a', passwd='hunter22')",
        "settings = {'secret': 'hunter22'}",
        "def connect(host, password='hunter22'): pass",
        "os.getenv('DB_PASS', 'hunter22')",
        "parser.add_argument('--api-key', default='hunter22')",
        "URL = f'postgres://ada:hunter22@db.internal/{name}'",
    ],
)
def test_a_credential_in_needed_code_is_redacted(tmp_path, monkeypatch, code):
    (tmp_path / "main.py").write_text(code)
    named_strings = survey_file(tmp_path / "main.py", tmp_path, None)["named_strings"]
    monkeypatch.setattr(credentials, "_registered", {v for k, v in named_strings if credentials.is_secret(k, v)})
    assert "hunter22" not in redact_code(code)


def test_ordinary_jax_code_is_not_redacted():
    code = "PARAMS_KEY = 'params'\nkey = jax.random.key(0)\npad_token = '[PAD]'\nopen('/proc/self/status')"
    assert redact_code(code) == code
