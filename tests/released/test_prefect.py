"""What Prefect holds, and what callers of the flows use, may be gained and may not be lost.

Today's code registers a blueprint and runs every flow once, and each test judges one part of that.
The served run starts from the deployments as the release registered them. The golden files are
never regenerated.
"""

import time

import pytest

from support.released import surface
from support.released.comparison import cases, golden, lost
from support.released.programs import CHECKOUT, Program
from support.released.service import Service

DELIVERY_SECONDS = 60


def each(name, file):
    """The module's scope lets all cases of a release share its fixtures."""
    return pytest.mark.parametrize(
        ("release", name), cases(file), indirect=["release"], scope="module"
    )


@pytest.fixture(scope="module")
def flows_today(prefect_server, tmp_path_factory):
    with Program(CHECKOUT, tmp_path_factory.mktemp("flows"), prefect_server) as program:
        yield program


@pytest.fixture(scope="module")
def release(request):
    return request.param


@pytest.fixture(scope="module")
def service(flows_today, prefect_server, tmp_path_factory, release):
    with Service(flows_today, tmp_path_factory.mktemp("service"), prefect_server) as service:
        service.play(golden(release, "prefect")["deployments"])
        yield service


@pytest.fixture(scope="module")
def python_names(flows_today, tmp_path_factory, release):
    entry_points = golden(release, "python")["entry points"]
    return surface.python_names(flows_today, tmp_path_factory.mktemp("names"), entry_points)


@each("part", "python")
def test_python_names_keep_their_signatures(python_names, release, part):
    assert lost(golden(release, "python")[part], python_names[part]) == []


@each("document", "flow-documents")
def test_a_json_document_has_its_released_fields(service, release, document):
    assert lost(golden(release, "flow-documents")[document], service.documents()[document]) == []


@each("subject", "prefect")
def test_there_is_at_least_what_the_release_had(service, with_shared_templates, release, subject):
    def look():
        seen = service.look(subject)
        return with_shared_templates(seen) if subject == "state in S3" else seen

    expected, give_up_at = golden(release, "prefect")[subject], time.monotonic() + DELIVERY_SECONDS
    while (losses := lost(expected, look())) and service.may_grow(subject):
        if time.monotonic() > give_up_at:
            break
        time.sleep(0.5)
    assert losses == []
