"""The day's ledger."""

import subprocess
import sys
from datetime import date

import pytest

from agent.errors import UsageError
from agent.storage.ledger import DayLedger

DAY = date(2027, 3, 1)
SPENDER = """
import datetime, pathlib, sys
from agent.storage.ledger import DayLedger
ledger = DayLedger(pathlib.Path(sys.argv[1]), datetime.date(2027, 3, 1))
print(flush=True)
sys.stdin.read()
print(sum(ledger.add(1, if_below=600) for _ in range(400)))
"""


def test_processes_that_race_are_admitted_exactly_up_to_the_cap(tmp_path):
    command = [sys.executable, "-c", SPENDER, tmp_path]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    racers = [subprocess.Popen(command, **pipes) for _ in range(3)]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        racer.stdin.close()
    admitted = 0
    for racer in racers:
        with racer:
            admitted += int(racer.stdout.read())
    assert admitted == DayLedger(tmp_path, DAY).total() == 600


def test_a_cut_line_loses_no_other(tmp_path):
    (tmp_path / "2027-03-01.jsonl").write_text('{"version":1,"usd":2}\n{"version":1,"u')
    ledger = DayLedger(tmp_path, DAY)
    assert ledger.total() == 2 and ledger.add(0.5)
    assert ledger.total() == DayLedger(tmp_path, DAY).total() == 2.5


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "2027-03-01.jsonl").write_text('{"version":2,"cents":200}\n')
    with pytest.raises(UsageError, match="Upgrade"):
        DayLedger(tmp_path, DAY).add(1, if_below=5)


def test_each_day_begins_at_nothing_and_old_days_are_removed(tmp_path):
    for day in (date(2027, 1, 1), date(2027, 2, 28), DAY):
        assert DayLedger(tmp_path, day).add(9, if_below=5)
    assert sorted(path.stem for path in tmp_path.glob("2027*")) == ["2027-02-28", "2027-03-01"]
