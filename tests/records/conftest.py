import pytest

from tests.adapters.conftest import site, staff  # noqa: F401
from tests.factories import UserFactory
from tests.records.helpers import RecordClient
from tests.records.store import ADMINS


@pytest.fixture
def register_store(server, site):  # noqa: F811
    """Serves the store. `admins` has each model's admin attributes, or None for no admin."""

    def register_store(admins=None, **options):
        server.register_site(site, **options)
        for model, base in ADMINS.items():
            if (attributes := (admins or {}).get(model, {})) is not None:
                site.register(model, type("Admin", (base,), attributes))
        site.mount()

    return register_store


@pytest.fixture
def user(db):
    return UserFactory(is_staff=True, is_superuser=True)


@pytest.fixture
def mcp_client(server, user):
    return RecordClient(user, server=server)
