import pytest
from manager import ManagedDaemon


@pytest.fixture
def managed():
    """managed(config) gives a ManagedDaemon, running unless start=False."""
    daemons = []

    def create(config="", start=True, **options):
        daemons.append(ManagedDaemon(config, **options))
        if start:
            daemons[-1].start()
        return daemons[-1]

    yield create
    for daemon in daemons:
        daemon.close()
