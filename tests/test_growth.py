"""Ten times the job takes no more than ten times the work. Work is counted in calls; benchmarks time the same jobs."""

import sys
import threading
from itertools import count

import pytest

from tests.support.tenfold import JOBS, prepared


def calls(job, size):
    counter = count()
    with prepared(job, size) as work:
        threading.setprofile(lambda *_: next(counter))
        sys.setprofile(lambda *_: next(counter))
        try:
            work()
        finally:
            sys.setprofile(None)
            threading.setprofile(None)
    return next(counter)


@pytest.mark.parametrize("name", JOBS)
def test_work_grows_no_faster_than_the_job(name):
    job, usual = JOBS[name]
    calls(job, usual // 10)  # what a process does only once is left out
    tenth, small, large = (calls(job, size) for size in (usual // 10, usual, 10 * usual))
    # Differences leave out the fixed cost of starting. Threads that wait for each other add a few calls by chance.
    assert large - small <= 10.5 * (small - tenth) + 0.05 * small
