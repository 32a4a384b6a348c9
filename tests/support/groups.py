"""LiteLLM takes seconds to import, so one worker runs all the tests that need it."""

import pytest

IMPORTS_LITELLM = pytest.mark.xdist_group("litellm")
