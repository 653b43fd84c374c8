"""The gentle start. The calls in flight when a low limit first bites are all refused, so they are few."""

import asyncio
import math
from collections import deque
from collections.abc import AsyncGenerator, Callable

from batchrunner.engine.pace import doubling
from batchrunner.engine.traffic import Traffic

_TICK, _LATE_TICK = 0.01, 0.1  # between looks: well under a round trip
_LATE = 2.0  # a start that lasts longer is waiting for slow answers

_FEWEST = 2  # so that one slow call does not hold up the start
_FOR_EACH_ANSWER = 4  # which makes a hundred in three round trips
_AFFORDABLE = 0.015  # of a job's calls: half of the 3% that finding a limit may cost in refusals
_AT_FIRST = 0.005  # a quick API meets its limit before this has doubled, and so refuses fewer still
_WATCHED = 1 / 5  # of a job's calls: a limit that lets more pass at once is met too seldom to be learnt
# That takes 13 round trips, which is too long with a slow API. So the wait ends, and the calls double.
_WAIT_A_CALL, _LONGEST_WAIT = 0.004, 2.4  # seconds; the longest covers those round trips at 180 ms
_WAIT_FOR_AN_ANSWER = 1.0  # outlasts a handshake, behind which all calls would arrive together
_DOUBLING = 0.2  # seconds: about a round trip, so a refusal may still be heard in time

# A server may only be queueing our calls.
_SHORT_QUEUE = 8  # so many are answered in time even one by one, unless each takes an eighth of the timeout
_OF_THE_TIMEOUT = 0.5  # the longest queue to build
_NO_QUEUE = 1.3  # times the first answer's seconds; one by one, the first two already average 1.5


def concurrency_at(age: float, answers: int, calls_in_job: int) -> float:
    first, most = max(_FEWEST, _AT_FIRST * calls_in_job), max(2 * _FEWEST, _AFFORDABLE * calls_in_job)
    affordable = min(doubling(first, most, age / _DOUBLING), _FOR_EACH_ANSWER * (1 + answers))
    unwatched = max(0, answers - _WATCHED * calls_in_job)
    wait = min(_WAIT_A_CALL * calls_in_job, _LONGEST_WAIT) if answers else _WAIT_FOR_AN_ANSWER
    return doubling(affordable + unwatched, math.inf, max(0, age - wait) / _DOUBLING)


async def ramp(
    traffic: Traffic, calls_in_job: int, fears_a_queue: Callable[[int], bool]
) -> AsyncGenerator[float, None]:
    """The calls that may be in flight, as time goes by."""
    age, first_answer, horizon = 0.0, math.inf, _OF_THE_TIMEOUT * traffic.timeout
    lately: deque[tuple[float, int]] = deque([(0, 0)])
    while True:
        answers, before = traffic.calls - traffic.in_flight, traffic.now()
        allowed = concurrency_at(age, answers, calls_in_job)
        if horizon < math.inf and fears_a_queue(answers):
            lately.append((age, answers))
            while age - lately[0][0] > horizon:
                lately.popleft()
            in_time = (answers - lately[0][1]) * horizon / max(_TICK, min(age, horizon))
            first_answer = min(first_answer, age) if answers else first_answer
            is_unqueued = answers and traffic.seconds_in_calls / answers < _NO_QUEUE * first_answer
            allowed = min(allowed, max(_SHORT_QUEUE, in_time, 2 * answers * is_unqueued))
        yield allowed
        await asyncio.sleep(tick := _TICK if age < _LATE else _LATE_TICK)
        age += min(2 * tick, traffic.now() - before)  # a stalled loop has seen no refusal yet
