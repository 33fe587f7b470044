"""Reads a git repository of JAX, and never modifies the user's. One named by a URL is cloned into the cache."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from asv_jax.builds.base import compute_digest
from asv_jax.errors import UserError, log_message
from asv_jax.system.files import get_cache_directory
from asv_jax.system.redaction import redact_urls_and_credentials

# Candidates for a contributor's main branch. The one that shares the most history with their commit is used.
MAIN_BRANCHES = [
    *(f"refs/remotes/{remote}/{name}" for remote in ("upstream", "origin") for name in ("main", "master")),
    "refs/heads/main",
    "refs/heads/master",
]
_URL = re.compile(r"[a-z+]+://|[\w.-]+@[\w.-]+:", re.IGNORECASE)
# Git sets these for its hooks, and they would redirect every command to the hook's repository.
_HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")


def is_url(text: str) -> bool:
    return bool(_URL.match(text))


@dataclass(frozen=True)
class Commit:
    id: str
    subject: str = field(compare=False)

    @property
    def short_id(self) -> str:
        return self.id[:10]


@dataclass(frozen=True)
class Repository:
    path: Path
    name: str = field(compare=False)  # as the user typed it, for messages
    url: str = field(default="", compare=False, repr=False)

    def _run_git(self, *arguments: str, stdin: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        if not shutil.which("git"):
            raise UserError(f"Reading {self.name} requires git, which is not installed.")
        environ = {name: value for name, value in os.environ.items() if name not in _HOOK_VARIABLES}
        command = ["git", "--no-optional-locks", "-C", str(self.path), *arguments]
        return subprocess.run(command, input=stdin, capture_output=True, env=environ)

    def _read_output(self, *arguments: str, stdin: bytes = b"") -> bytes:
        result = self._run_git(*arguments, stdin=stdin)
        if result.returncode:
            message = " ".join(result.stderr.decode(errors="replace").replace("\0", " ").split())
            raise UserError(f"git {arguments[0]} failed for {self.name}: {redact_urls_and_credentials(message)}")
        return result.stdout

    def list_commits(self, *selection: str) -> list[Commit]:
        """Return the commits that `git log` lists for `selection`, oldest first."""
        output = self._read_output("log", "--reverse", "--no-show-signature", "--format=%H %s", *selection)
        lines = output.decode(errors="replace").strip().split("\n")
        return [Commit(line.partition(" ")[0], line.partition(" ")[2]) for line in lines if line]

    def _resolve_ref(self, ref: str) -> Commit | None:
        result = self._run_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}")
        if result.returncode > 1:  # not a missing ref, but a repository that git will not read
            self._read_output("rev-parse", "--git-dir")
        return None if result.returncode else self.list_commits("-1", result.stdout.decode().strip(), "--")[0]

    def fetch_refs(self, *refs: str) -> None:
        """Fetch `refs`. The URL may contain a password, so it is not stored in the clone."""
        self._read_output("fetch", "--quiet", "--no-write-fetch-head", "--force", "--", self.url, *refs)

    def find_commit(self, ref: str) -> Commit | None:
        """Resolve `ref`. A clone is updated first, unless `ref` is an immutable hash or tag that it already has."""
        is_hash = re.fullmatch(r"[0-9a-f]{7,40}([~^]\d*)*", ref)
        if self.url and not self._resolve_ref(ref if is_hash else f"refs/tags/{ref}"):
            _update_clone(self)
            if re.fullmatch(r"(refs/)?pull/\d+/\w+", ref):
                full_ref = f"refs/{ref.removeprefix('refs/')}"
                self.fetch_refs(f"{full_ref}:{full_ref}")
        return self._resolve_ref(ref)

    def get_commit(self, ref: str) -> Commit:
        """A release's tag may be named without its `jax-`."""
        if commit := self.find_commit(ref) or self.find_commit(f"jax-v{ref.lower().removeprefix('v')}"):
            return commit
        hint = "Check its spelling" if self.url else "Check its spelling, or run `git fetch --tags` there"
        raise UserError(f"{self.name} has no commit, branch or tag {ref!r}. {hint}.")

    def find_merge_base(self, commit: Commit, *others: str) -> Commit:
        result = self._run_git("merge-base", commit.id, *others)
        if result.returncode:
            raise UserError(
                f"{self.name} lacks the history before {commit.short_id}. Run `git fetch --unshallow` there."
            )
        return self.get_commit(result.stdout.decode().strip())

    def find_fork_point(self, commit: Commit) -> Commit:
        """Return where `commit` diverged from the main branch. A local main branch at `commit` itself is ignored."""
        main_commits = {ref: tip for ref in MAIN_BRANCHES if (tip := self._resolve_ref(ref))}
        others = [tip.id for ref, tip in main_commits.items() if ref.startswith("refs/remotes/") or tip != commit]
        if not main_commits:
            raise UserError(f"{self.name} has no branch main or master. Name the build to compare it with, too.")
        return self.find_merge_base(commit, *others) if others else commit

    def list_first_parents(self, after: Commit, last: Commit) -> list[Commit]:
        return self.list_commits("--first-parent", f"{after.id}..{last.id}", "--")

    def read_file(self, commits: list[Commit], path: str) -> list[str]:
        """Return the text of `path` in each of `commits`, or "" where it is missing, with one call to git."""
        request = "".join(f"{commit.id}:{path}\n" for commit in commits)
        output, offset, texts = self._read_output("cat-file", "--batch", stdin=request.encode()), 0, []
        for _ in commits:
            start = output.index(b"\n", offset) + 1
            size_field = output[offset:start].split()[-1]
            size = int(size_field) if size_field.isdigit() else -1  # "missing" has no content or newline after it
            texts.append(output[start : start + max(size, 0)].decode(errors="replace"))
            offset = start + size + 1
        return texts

    def create_archive(self, commit: Commit, directory: str) -> bytes:
        return self._read_output("archive", "--format=zip", "-0", commit.id, directory)

    def is_edited(self, directory: str) -> bool:
        return bool(self._read_output("status", "--porcelain", "--untracked-files=normal", "--", directory))


@cache
def _update_clone(clone: Repository) -> None:
    is_new = not any(clone.path.glob("objects/pack/*.idx"))
    log_message(f"{'Cloning' if is_new else 'Updating'} {clone.name}")
    clone.fetch_refs("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*", "HEAD:refs/default")


def open_repository(text: str) -> Repository:
    """`text` is a directory or a URL."""
    if not is_url(text):
        path = Path(text).expanduser().resolve()
        if not (path / ".git").exists() and not (path / "objects").is_dir():
            raise UserError(f"{text} is not a git repository. Name the root directory of a clone of JAX, or its URL.")
        return Repository(path, text)
    url = text.removeprefix("git+")
    canonical_url = re.sub(r"(?<=://)[^/]*@|(\.git)?/*$", "", url)
    clone_path = get_cache_directory() / "repositories" / compute_digest(canonical_url)
    clone = Repository(clone_path, redact_urls_and_credentials(canonical_url), url)
    if not (clone.path / "HEAD").exists():
        clone.path.mkdir(parents=True, exist_ok=True)
        clone._read_output("init", "--quiet", "--bare")
        clone._read_output("symbolic-ref", "HEAD", "refs/default")
    return clone
