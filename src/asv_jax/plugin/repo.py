"""JAX's releases as the commits of a repository, for the parts of asv that run unchanged."""

from collections.abc import Iterable
from pathlib import Path

from asv import util
from asv.repo import Repo

from asv_jax.builds.catalogue import Catalogue
from asv_jax.builds.spec import BuildSpec
from asv_jax.errors import UserError
from asv_jax.storage.store import ResultStore


class ReleaseRepo(Repo):
    dvcs = "jax"
    _default_branch = "releases"
    results_dir = "machines"

    def __init__(self, url: str, mirror_path: str) -> None:
        self.catalogue = Catalogue.load_default(ResultStore(Path(self.results_dir)).list_uncatalogued_releases())

    @classmethod
    def url_match(cls, url: str) -> bool:
        return url == "jax"

    def _find_release(self, name: str | None) -> BuildSpec:
        try:
            return self.catalogue.find_release("latest" if name in (None, self._default_branch) else str(name))
        except UserError as error:
            raise util.UserError(str(error)) from None

    def pull(self) -> None:
        """Only commands that measure look for new releases."""

    def get_hash_from_name(self, name: str | None) -> str:
        return self._find_release(name).hash

    def get_name_from_hash(self, commit: str) -> str:
        return self._find_release(commit).name

    def get_decorated_hash(self, commit: str, hash_length: int = 8) -> str:
        return str(super().get_decorated_hash(self._find_release(commit).hash, hash_length))

    def get_date(self, hash: str) -> int:
        return int(self._find_release(hash).published_at.timestamp() * 1000)

    get_date_from_name = get_date

    def get_range_spec(self, commit_a: str, commit_b: str) -> str:
        """asv means git's range, which leaves out its start."""
        later = [release for release in self.catalogue.releases if self._find_release(commit_a) < release]
        return f"{later[0].name}..{commit_b}"

    def get_new_range_spec(self, latest_result: str, branch: str | None = None) -> str:
        return f"{latest_result}..latest"

    def get_hashes_from_range(self, range: str) -> list[str]:
        return [release.hash for release in reversed(self.catalogue.select_releases(range))]

    def get_branch_commits(self, branch: str | None) -> list[str]:
        return self.get_hashes_from_range("ALL")

    def get_tags(self) -> dict[str, str]:
        return {release.name: release.hash for release in self.catalogue.releases}

    def get_revisions(self, commits: Iterable[str]) -> dict[str, int]:
        hashes = set(commits)
        ordered = enumerate(sorted(self.catalogue.releases_by_version.values()))
        return {release.hash: revision for revision, release in ordered if release.hash in hashes}
