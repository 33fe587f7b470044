import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CATALOGUE, NO_INDEX

from asv_jax.builds import index
from asv_jax.builds.catalogue import Catalogue
from asv_jax.errors import UserError


def get_labels(releases):
    return [release.label for release in releases]


def test_the_catalogue_is_in_version_order_without_yanked_releases():
    labels = get_labels(CATALOGUE.select_releases("..0.12.2"))
    assert (len(labels), labels[0]) == (42, "0.4.24")
    assert "0.4.32" not in labels
    assert get_labels(CATALOGUE.select_releases("0.8.2..0.9.1")) == ["0.8.2", "0.8.3", "0.9.0", "0.9.0.1", "0.9.1"]


def test_release_hash_is_stable():
    assert CATALOGUE.find_release("0.12.2").hash.startswith("ee01e283")


@pytest.mark.parametrize(
    "name", ["v0.5.0", "0.5.0", "V0.5.0", "jax-v0.5.0", " JAX-V0.5.0 ", "0.5", "v0.5.1^", "0.5.0^!"]
)
def test_spellings_of_one_release(name):
    assert get_labels(CATALOGUE.select_releases(name)) == ["0.5.0"]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("0.4.32", "yanked. Nearest: v0.4.31 and v0.4.33"),
        ("0.5.9", "Nearest: v0.5.3 and v0.6.0"),
        ("0.3.0", "too old.*v0.4.24"),
        ("0.5.0..0.4.30", "reversed.*v0.4.30..v0.5.0"),
        ("main", "not a JAX release"),
    ],
)
def test_invalid_release_name_error_has_a_hint(spec, message):
    with pytest.raises(UserError, match=message):
        CATALOGUE.select_releases(spec)


@settings(derandomize=True, max_examples=300)
@given(st.text("0123456789.v^! ,jax-", max_size=16))
def test_any_text_selects_sorted_releases_or_raises_user_error(text):
    try:
        selected = CATALOGUE.select_releases(text)
    except UserError as error:
        assert str(error).endswith(".")
    else:
        assert selected == sorted(set(selected)) != []


def test_select_unrecorded_includes_backports_with_their_predecessors():
    recorded = [release for release in CATALOGUE.releases if release.label != "0.8.3"]
    assert get_labels(CATALOGUE.select_unrecorded(recorded)) == ["0.8.2", "0.8.3"]
    assert CATALOGUE.select_unrecorded(CATALOGUE.releases) == []


@pytest.fixture
def index_url():
    def create_wheel_entry(name, yanked=False):
        metadata = {"upload-time": "2031-02-03T04:05:06Z", "requires-python": ">=3.13", "yanked": yanked, "size": 1}
        return {"filename": f"{name}.whl", "url": f"{name}.whl", "hashes": {}, **metadata}

    files = {
        "jax": [
            create_wheel_entry("jax-9.0.0-py3-none-any"),
            create_wheel_entry("jax-9.1.0rc1-py3-none-any"),
            create_wheel_entry("jax-0.6.0-py3-none-any", True),
        ],
        "jaxlib": [create_wheel_entry(f"jaxlib-9.0.0-cp3{minor}-cp3{minor}-linux_x86_64") for minor in (12, 13, 14)],
    }

    class IndexHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            name = self.path.strip("/")
            self.send_response(200)
            self.send_header("Content-Type", "application/vnd.pypi.simple.v1+json")
            self.end_headers()
            self.wfile.write(json.dumps({"name": name, "meta": {"api-version": "1.0"}, "files": files[name]}).encode())

    server = HTTPServer(("127.0.0.1", 0), IndexHandler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield f"http://127.0.0.1:{server.server_port}/"
    server.shutdown()


def test_new_releases_and_yanks_come_from_the_index_in_pip_conf(private_cache, tmp_path, monkeypatch, index_url):
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "pip.conf").write_text(f"[global]\r\nindex-url = {index_url}\r\n", encoding="utf-8-sig")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    newest = index.select_from_catalogue(lambda catalogue: catalogue.find_release("latest"), query_index=True)
    assert (newest.label, newest.date, newest.pythons) == ("9.0.0", "2031-02-03T04:05:06Z", ("3.13", "3.14"))
    with pytest.raises(UserError, match="yanked"):
        Catalogue.load_default().find_release("0.6.0")


def test_unreachable_index_is_an_error_only_for_unknown_releases(private_cache, monkeypatch):
    monkeypatch.setenv("UV_DEFAULT_INDEX", NO_INDEX["UV_DEFAULT_INDEX"].replace("//", "//me:hunter2@"))
    release = index.select_from_catalogue(lambda catalogue: catalogue.find_release("0.5.0"), query_index=True)
    assert release.label == "0.5.0"
    with pytest.raises(UserError, match="Cannot read the releases of jax") as error:
        index.select_from_catalogue(lambda catalogue: catalogue.find_release("9.0.0"), query_index=True)
    assert "hunter2" not in str(error.value)
