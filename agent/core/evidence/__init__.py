"""Notes in the log what the session's report will need, and the conversation does not show."""

import re

MAY_RUN_TESTS = re.compile(r"test|check|verify|spec|[tn]ox|jest|mocha|bats|phpunit|npm t\b")
"""It rules out most scripts, far quicker than loading the parser and parsing them would."""
