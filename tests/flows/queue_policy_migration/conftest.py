"""A migration is mostly waiting, so a file's tests that need only a site run side by side."""

from concurrent.futures import ThreadPoolExecutor
from inspect import signature

import pytest

from support.site import Site

OUTCOME = pytest.StashKey()


def _needs_only_a_site(item):
    return list(signature(item.function).parameters) == ["site"]


def _on_its_own_site(test, folder):
    with Site(folder) as site:
        test(site)


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    if not _needs_only_a_site(pyfuncitem):
        return None
    if OUTCOME not in pyfuncitem.stash:
        folder = pyfuncitem.funcargs["site"].folder
        # All of them end here, so that none runs under a later test's patches.
        with ThreadPoolExecutor(8) as pool:
            for item in pyfuncitem.session.items:
                if item.path == pyfuncitem.path and _needs_only_a_site(item):
                    outcome = pool.submit(_on_its_own_site, item.function, folder / item.name)
                    item.stash[OUTCOME] = outcome
    pyfuncitem.stash[OUTCOME].result()
    return True
