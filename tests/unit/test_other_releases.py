"""Which releases `diagnose` tries for a good end."""

import pytest

from runner.investigations.environments.other_releases import distances


@pytest.mark.parametrize(
    ("count", "first", "usable", "expected"),
    [
        (0, 1, 0, []),
        (3, 1, 3, [1, 2, 3]),
        (11, 1, 11, [1, 2, 4, 8, 11]),
        (11, 4, 11, [4, 8, 11]),
        (2, 4, 2, [2]),
        (11, 1, 0, [1]),
        (11, 4, 1, [4, 2, 1]),
        (11, 4, 6, [4, 8, 6, 7]),
    ],
)
def test_they_reach_the_furthest_release_that_can_run(count, first, usable, expected):
    tried = []
    for away in distances(count, first, lambda: tried[-1] > usable):
        tried.append(away)
    assert tried == expected
