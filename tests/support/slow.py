"""The mark of a test that the default run leaves out."""

import os

import pytest

SLOW = pytest.mark.skipif(not os.environ.get("CBIDR_TEST_SLOW"), reason="set CBIDR_TEST_SLOW=1")
