import pytest
from hypothesis import given
from hypothesis import strategies as st

from batchrunner.tables.replies import survives


@given(st.floats(allow_nan=False, allow_infinity=False), st.sampled_from(["", ".17g", ".18e", ".20g"]))
def test_a_printed_double_is_a_float(number, layout):
    assert survives(format(number, layout))


@pytest.mark.parametrize(
    "spelling", ["0.028200149536132813", "0.30000000000000007", "-1.2345678901234568e-7"]
)
def test_so_is_one_whose_last_digit_is_not_the_nearest(spelling):
    assert survives(spelling)


@pytest.mark.parametrize(
    "spelling",
    [
        "0.12345678901234567891",
        "1.0000000000000001",
        "9007199254740993.0",
        "1700000000.1234568",
        "1e400",
        "1e-400",
    ],
)
def test_digits_that_a_double_would_lose_are_kept(spelling):
    assert not survives(spelling)
