from concurrent.futures import Future
from functools import partial

import pytest

from phasegate.runtime.threads import in_background
from support.site import Site

_OUTCOME = pytest.StashKey[Future]()


def _arguments(item):
    """Its parameters, if a site is all else that it takes. Otherwise None."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    taken = item.function.__code__.co_varnames[: item.function.__code__.co_argcount]
    return given if set(taken) - given.keys() == {"site"} else None


def _run(item, folder):
    with Site(folder) as site:
        item.function(site=site, **_arguments(item))


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    """Tests on a site mostly wait, so the first of a file starts the others too."""
    if _arguments(pyfuncitem) is None:
        return None
    if _OUTCOME not in pyfuncitem.stash:
        folder = pyfuncitem.funcargs["site"].folder
        for number, item in enumerate(pyfuncitem.session.items):
            if item.path == pyfuncitem.path and _arguments(item) is not None:
                item.stash[_OUTCOME] = in_background(
                    item.name, partial(_run, item, folder / str(number))
                )
    pyfuncitem.stash[_OUTCOME].result()
    return True
