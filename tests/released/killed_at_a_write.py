"""A script for `Program`: `COMMAND NUMBER INPUTS` gets SIGKILL after so many writes to the store.

The lock's writes are not counted, since a timer makes some of them.
"""

import itertools
import json
import os
import signal
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

from phasegate.tasks.state.stores import FolderStore
from support.site import Site


class FatalStore(FolderStore):
    def __init__(self, root, allowed):
        super().__init__(root)
        self._allowed, self._made, self._writing = allowed, itertools.count(1), threading.Lock()

    def write(self, key, data):
        with self._writing:
            super().write(key, data)
            if not key.endswith("/locks.json") and next(self._made) == self._allowed:
                os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    method, number, inputs = sys.argv[1:]
    site = Site(Path.cwd(), SimpleNamespace(url=os.environ["AWS_ENDPOINT_URL"]))
    getattr(site, method)(json.loads(inputs), store=FatalStore(site.home, int(number)))
