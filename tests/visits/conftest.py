import time

import pytest

from livefaces import Config, History


@pytest.fixture
def history(gallery):
    """Return the visit history database of the default gallery, in which Ada and Ben are enrolled."""
    return History(Config())


@pytest.fixture
def set_time_zone():
    """Yield a function that sets this process's local time zone until the test ends."""
    with pytest.MonkeyPatch.context() as patch:

        def set_zone(zone_name):
            patch.setenv("TZ", zone_name)
            time.tzset()

        yield set_zone
    time.tzset()
