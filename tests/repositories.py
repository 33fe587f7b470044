"""Git repositories, wheels and package indexes that tests make for themselves."""

import subprocess
import zipfile
from base64 import b64encode
from contextlib import contextmanager
from functools import cache, partial
from html import escape
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import pypi_simple

from asv_jax.builds.index_settings import PackageIndex, find_default_index

VERSION_FILE_TEMPLATE = '_version = "{}"\n_release_version: str | None = None\n_minimum_jaxlib_version = "{}"\n'


def run_git(directory, *arguments, stdin=None):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"]
    process = subprocess.run(
        ["git", *identity, *arguments], cwd=directory, input=stdin, capture_output=True, check=True
    )
    return process.stdout.decode().strip()


def create_commit(directory, subject, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    run_git(directory, "add", "--all")
    run_git(directory, "commit", "--quiet", "--allow-empty", "--message", subject)
    return run_git(directory, "rev-parse", "HEAD")[:10]


def create_repository(directory, files):
    directory.mkdir(parents=True, exist_ok=True)
    run_git(directory, "init", "--quiet", "--initial-branch=main")
    return create_commit(directory, "Start", files)


def build_wheel(directory, name, version, files, requires=()):
    directory.mkdir(parents=True, exist_ok=True)
    info = f"{name}-{version}.dist-info"
    metadata = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        **files,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    path = directory / f"{name}-{version}-py3-none-any.whl"
    with zipfile.ZipFile(path, "w") as archive:
        for member, text in {**files, f"{info}/RECORD": "".join(f"{one},,\n" for one in files)}.items():
            archive.writestr(member, text)
    return path


class _QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


@contextmanager
def _serve_http(handler):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def serve_directory(directory):
    """Serve `directory` as a package index. It has one subdirectory of wheels per project."""
    return _serve_http(partial(_QuietHandler, directory=directory))


def serve_undated_mirror(user, password):
    """Serve the file lists of the default index without upload times, behind HTTP basic authentication."""
    upstream = find_default_index() or PackageIndex(pypi_simple.PYPI_SIMPLE_ENDPOINT)
    expected_authorization = f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"

    def format_link(file):
        values = {"href": file.url, "data-requires-python": file.requires_python or ""}
        values |= {"data-yanked": ""} if file.is_yanked else {}
        values |= {"data-core-metadata": "true"} if file.has_metadata else {}
        attributes = " ".join(f'{name}="{escape(value)}"' for name, value in values.items())
        return f"<a {attributes}>{file.filename}</a>"

    @cache
    def fetch_page(project):
        with pypi_simple.PyPISimple(upstream.url, auth=upstream.credentials) as client:
            return "\n".join(map(format_link, client.get_project_page(project).packages)).encode()

    class MirrorHandler(_QuietHandler):
        def do_GET(self):
            is_allowed = self.headers["Authorization"] == expected_authorization
            self.send_response(200 if is_allowed else 401)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(fetch_page(self.path.strip("/")) if is_allowed else b"")

    return _serve_http(MirrorHandler)
