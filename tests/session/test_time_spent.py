from agent.session.inspection.time_spent import seconds_worked
from agent.storage.records import Charge, TurnEnded, TurnStarted
from agent.storage.usage import Usage


def test_turns_count_to_their_end_or_else_to_their_last_request():
    def at(second):
        return f"1970-01-01T00:00:{second:02}+00:00"

    def request(second):
        return Charge(Usage(), None, time=second)

    whole = [TurnStarted("a", at(0), {}), request(1), TurnEnded("done", time=at(5))]
    older = [TurnStarted("b", at(10), {}), request(13), TurnEnded("done")]
    killed = [TurnStarted("c", at(30), {}), request(32)]
    side_question = Charge(Usage(), None, time=9999, aside=True)
    assert seconds_worked([*whole, *older, request(20), *killed, side_question]) == 5 + 3 + 2
