"""Runs the engine in processes that SIGKILL themselves at a chosen changing call.

It imports the engine once and forks for each request, which takes milliseconds and not seconds.
"""

import gc
import itertools
import json
import os
import signal
import sys
import traceback
from pathlib import Path

from phasegate.blueprints.language.loader import load
from phasegate.flows.commands.deploy import deploy
from phasegate.flows.commands.destroy import destroy
from phasegate.flows.commands.rehearse import rehearse
from phasegate.flows.commands.rollback import rollback
from phasegate.tasks.aws.client import Aws, is_read
from phasegate.tasks.aws.sessions import BotoSession, Endpoint
from phasegate.tasks.control.errors import Locked
from phasegate.tasks.run.options import Options

ENGINES = {
    "deploy": deploy,
    "rollback": rollback,
    "rehearse": rehearse,
    "destroy": destroy,
}


def _run(request):
    send, numbers = Aws._send, itertools.count()

    def fatal_send(self, service, operation, parameters):
        chosen = not is_read(operation) and next(numbers) == request["call"]
        if chosen and request["moment"] == "before":
            os.kill(os.getpid(), signal.SIGKILL)
        answer = send(self, service, operation, parameters)
        if chosen:
            os.kill(os.getpid(), signal.SIGKILL)
        return answer

    Aws._send = fatal_send
    options = Options(
        endpoint=Endpoint(request["url"]), home=Path(request["home"]), **request["choices"]
    )
    try:
        ENGINES[request["command"]](load(request["path"], request["inputs"]), options)
    except Locked as error:
        Path(request["report"] + ".locked").write_text(str(error))


def _fork(work):
    if child := os.fork():
        return child
    try:
        work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def _supervise(request):
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    _, status = os.waitpid(_fork(lambda: _run(request)), 0)
    Path(request["report"]).write_text(str(os.waitstatus_to_exitcode(status)))


if __name__ == "__main__":
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    for service in ("cloudformation", "sts", "ssm", "sqs", "autoscaling", "ec2", "elb", "elbv2"):
        BotoSession(Endpoint("http://127.0.0.1:9")).client(service, "us-east-1")
    gc.freeze()  # A collection in a fork would copy every page of the imports.
    for line in sys.stdin:
        _fork(lambda line=line: _supervise(json.loads(line)))
