import pytest

from tests.live.sites import Demo


@pytest.fixture(scope="session")
def loaded_demo(tmp_path_factory):
    demo = Demo(tmp_path_factory.mktemp("demo"))
    demo.set_up()
    return demo


@pytest.fixture(scope="session")
def demo_url(loaded_demo):
    with loaded_demo.serve("demo") as url:
        yield url


@pytest.fixture
def demo(loaded_demo):
    yield loaded_demo
    loaded_demo.reset_policies()
