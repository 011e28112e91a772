import matplotlib
import pytest
from numpy.testing import assert_allclose

from calibrant import plot

matplotlib.use("agg")


def drawn(ax):
    ax.figure.canvas.draw()
    return ax


def test_a_reliability_diagram_has_a_point_for_each_bin_in_use():
    ax = drawn(plot.reliability([0.1, 0.15, 0.9], [0, 1, 1]))
    assert_allclose(ax.collections[0].get_offsets(), [[0.125, 0.5], [0.9, 1]])


def test_coverage_is_beside_its_target():
    measured, target = drawn(plot.coverage([1, 2], [0.7, 0.8], alpha=0.25)).lines
    assert (list(measured.get_ydata()), target.get_ydata()[0]) == ([0.7, 0.8], 0.75)


def test_intervals_are_beside_their_advantages():
    ax = drawn(plot.intervals([0.1, 0.6], [0.1, 1], [-0.2, 0.2]))
    assert_allclose(ax.collections[0].get_segments()[1][:, 1], [0.6, 1])
    assert [bar.get_height() for bar in ax.patches] == [-0.2, 0.2]


def test_token_text_stays_text():
    ax = drawn(plot.tokens(["$\\broken{$", "\x1b[31m\n", " ok"], [-1, 0, 1]))
    assert [text.get_text() for text in ax.texts] == ["$\\broken{$", "\\x1b[31m\\n", " ok"]
    blamed, _, credited = (patch.get_facecolor() for patch in ax.patches)
    assert blamed[0] > blamed[2]
    assert credited[2] > credited[0]
    with pytest.raises(ValueError, match="of one length"):
        plot.tokens(["a"], [1, 2])
