import os

import pytest
from playwright.sync_api import sync_playwright
from support import Tracker, find_program


@pytest.fixture(autouse=True, scope="session")
def dedicated_cores(tmp_path_factory):
    """Give each xdist worker its own cores and machine lock, so that workers do not disturb each other's timings."""
    if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
        cores, worker_count = sorted(os.sched_getaffinity(0)), int(os.environ["PYTEST_XDIST_WORKER_COUNT"])
        if len(cores) >= worker_count:
            os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) :: worker_count])
            os.environ["ASV_JAX_LOCK"] = str(tmp_path_factory.getbasetemp() / "machine.lock")


@pytest.fixture
def tracker(tmp_path):
    return Tracker(tmp_path / "my träcker")


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    """For tests that change the cache. The rest share the user's, and its environments."""
    monkeypatch.setenv("ASV_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def browser():
    path = find_program("chromium", "chromium-browser", "google-chrome")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    context = browser.new_context(offline=True)
    page, problems = context.new_page(), []
    page.on("console", lambda message: message.type == "error" and problems.append(message.text))
    page.on("pageerror", problems.append)
    page.on("dialog", problems.append)
    page.on("request", lambda request: request.url.startswith("http") and problems.append(request.url))
    page.problems = problems
    yield page
    context.close()
    assert problems == []
