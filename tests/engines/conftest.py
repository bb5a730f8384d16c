import pytest

import live


@pytest.fixture(scope="session")
def lab(request, tmp_path_factory):
    """Starts the jobs of all selected tests, so that they overlap where there is room."""
    lab = live.Lab(tmp_path_factory.mktemp("engines"))
    for item in request.session.items:
        for mark in item.iter_markers("jobs"):
            for name in mark.args:
                lab.start(name, item.module.JOBS[name])
    yield lab
    lab.close()


@pytest.fixture
def results(request, lab):
    """Of the jobs that the test's mark names."""
    names = request.node.get_closest_marker("jobs").args
    return [lab.start(name, request.module.JOBS[name]).result() for name in names]
