"""The real AWS CLI, loaded once. With a socket alone it serves; with more it is the command."""

import marshal
import os
import socket
import sys


def serve(address):
    import functools
    import gc
    import signal
    import traceback

    import awscli.clidriver
    from botocore.loaders import JSONFileLoader

    load = functools.cache(JSONFileLoader().load_file)
    JSONFileLoader.load_file = lambda self, path: load(path)
    session = awscli.clidriver.create_clidriver().session
    for service in ("ec2", "ssm", "cloudformation", "secretsmanager", "elb", "elbv2"):
        session.create_client(service, "us-east-1")
    gc.disable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.create_server(address, family=socket.AF_UNIX) as listener:
        while True:
            with listener.accept()[0] as caller:
                if os.fork() == 0:
                    request, streams, *_ = socket.recv_fds(caller, 1 << 20, 3)
                    arguments, environment = marshal.loads(request)
                    for number, stream in enumerate(streams):
                        os.dup2(stream, number)
                    environment["AWS_DATA_PATH"] = os.environ["AWS_DATA_PATH"]  # The CLI's own.
                    os.environ.clear()
                    os.environ.update(environment)
                    sys.stdout = os.fdopen(1, "w", encoding="utf-8", closefd=False)
                    try:
                        status = awscli.clidriver.create_clidriver().main(arguments)
                        sys.stdout.flush()
                        caller.send(bytes([status]))
                    except BaseException:
                        traceback.print_exc()
                    finally:
                        os._exit(0)


def ask(address, arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [marshal.dumps((arguments, dict(os.environ)))], [0, 1, 2])
        return (server.recv(1) or b"\2")[0]


if __name__ == "__main__":
    sys.exit(ask(sys.argv[1], sys.argv[2:]) if sys.argv[2:] else serve(sys.argv[1]))
