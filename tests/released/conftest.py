"""Golden files and stored journals are never edited or regenerated. See `support.released`."""

import inspect
import re
import threading
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial

import pytest

from support.released.programs import CHECKOUT, RELEASES, Program, is_in_clone, unpack
from support.site import Site

PATIENCE_SECONDS = 180


@pytest.fixture(scope="session")
def today(tmp_path_factory):
    with Program(CHECKOUT, tmp_path_factory.mktemp("today")) as program:
        yield program


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Gives a release's own code by its commit."""
    with ExitStack() as cleanup:
        programs = {}
        for commit in filter(is_in_clone, RELEASES):
            folder = tmp_path_factory.mktemp(commit)
            programs[commit] = cleanup.enter_context(Program(unpack(commit, folder), folder))

        def program_of(commit):
            if commit not in programs:
                pytest.skip(
                    f"The released commit {commit} is not in this clone. Fetch its history."
                )
            return programs[commit]

        yield program_of


@pytest.fixture
def with_shared_templates():
    """Adds to a store's keys where format 1 kept each template, with no environment's folder.

    Only a step's record leads to a template, and a release reads no record of a later format.
    """
    own = re.compile("/templates/[^/]+/[0-9a-f]{64}$")
    return lambda keys: [*keys, *(own.sub("/templates/<digest>", key) for key in keys)]


@pytest.fixture(scope="session")
def _trials():
    return {}, threading.Semaphore(5)


class Trial(threading.Thread):
    """A daemon, since an engine that waits at a gate which nobody opens would wait for hours."""

    def __init__(self, work, folder, turns):
        super().__init__(daemon=True)
        self._work, self._folder, self._turns = work, folder, turns
        self._site, self._future = None, Future()

    def run(self):
        try:
            with self._turns, Site(self._folder) as self._site:
                outcome = self._work(self._site)
            self._future.set_result(outcome)
        except BaseException as error:
            self._future.set_exception(error)

    def outcome(self):
        try:
            return self._future.result(PATIENCE_SECONDS)
        except Exception as error:
            if self._site:
                error.add_note(f"Today's engine said:\n{self._site.said()[-3000:]}")
            raise


@pytest.fixture
def side_by_side(request, tmp_path_factory, _trials):
    """Gives the outcome of `trial(site, ...)`, which takes some of this test's parameters by name.

    Trials mostly wait, so the first case of a test starts those of all its selected cases, each
    on a Site of its own. Cases that differ only in parameters which it does not take share one.
    """
    started, turns = _trials

    def outcome(trial):
        _, *names = inspect.signature(trial).parameters

        def start(item):
            chosen = {name: item.callspec.params[name] for name in names}
            if (key := (item.function, *chosen.values())) not in started:
                folder = tmp_path_factory.mktemp("site")
                started[key] = Trial(partial(trial, **chosen), folder, turns)
                started[key].start()
            return started[key]

        for item in request.session.items:
            if getattr(item, "function", None) is request.function:
                start(item)
        return start(request.node).outcome()

    return outcome
