"""The axes of the report's charts."""

import pytest

from eventflow.core.review import Chart, Series
from eventflow.ui.review import BOTTOM, LEFT, RIGHT, TOP, axes


def lines(xs, ys):
    return Chart(kind="lines", title="", caption="", series=(Series(name="a", x=xs, y=ys),))


@pytest.mark.parametrize(
    ("xs", "ys"),
    [((1, 2, 3), (520.0, -40.0, 9e4)), ((1,), (7.0,)), ((1, 2), (0.2, 0.4)), ((0.1, 0.9), (0, 1))],
)
def test_every_point_of_a_line_lies_in_the_picture(xs, ys):
    across, up = axes(lines(xs, ys))
    assert all(LEFT <= across.at(x) <= RIGHT for x in xs) and all(TOP <= up.at(y) <= BOTTOM for y in ys)


def test_shares_are_drawn_from_zero_to_one():
    assert [(axis.low, axis.high) for axis in axes(lines((0.4, 0.5), (0.2, 0.3)))] == [(0, 1), (0, 1)]
