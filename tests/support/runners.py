"""`fix` in the image that has real test runners."""

import pytest

from rigs.runners import ensure_runners
from rigs.script import call
from tests.harness import make_repository
from tests.support.fixing import doing


@pytest.fixture(scope="session")
def runners_image(docker):
    return ensure_runners()


@pytest.fixture
def fix_with_runners(fix, runners_image):
    return lambda test, **options: fix(test, flags={"image": runners_image}, **options)


@pytest.fixture
def try_patch(fix_with_runners, model, workspace):
    """Has the model put an expression for the bug of one of `rigs.runner_projects`."""

    def run(project, expression, *, test=None, files=None, **options):
        make_repository(workspace, project.files | (files or {}))
        edit = call("edit", path=project.source, old="a - b", new=expression)
        model.will(*doing(edit, insisting=True))
        return fix_with_runners(test or project.test, **options)

    return run
