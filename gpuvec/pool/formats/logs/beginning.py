"""Finds where a log was cut, from the jobs in it that were submitted before the cut."""

import numpy as np

from gpuvec.pool.model.units import DAY_TICKS, HOUR, SECOND, Ints

_LEAST_LEAD = HOUR  # from the first submission to a cut
_LEAD_SHARE = 0.2  # of a short log's span, in place of a day
_LEAST_JOBS = 10  # that come after the first end
_RATE_RATIO = 4
_LEAST_GAIN = 4  # in log-likelihood, over one steady rate


def find_cut(submit: Ints, first_end: int) -> int | None:
    """When the log began, if that seems to be after its first submission.

    An export of a period lists the earlier jobs that were still there, and so none that ended
    before it. Their submissions are sparse, so the cut is where the rate of submissions rises.
    """
    first = int(submit.min())
    times, lead = np.sort(submit - first), first_end - first
    jobs, span = len(times), int(times[-1])
    if lead <= min(DAY_TICKS, _LEAD_SHARE * span):
        return None
    if np.sum(times > lead) < max(_LEAST_JOBS, jobs / 2):
        return None  # without jobs that come and go, there is no usual rate to compare with
    # The first job to end may do so before any of the period's own is submitted.
    cuts = np.unique(np.append(times[times < lead], lead - SECOND))
    if not len(cuts := cuts[cuts >= _LEAST_LEAD]):
        return None
    before = np.searchsorted(times, cuts)
    early, late = before / cuts, (jobs - before) / (span - cuts)
    gain = before * np.log(early) + (jobs - before) * np.log(late) - jobs * np.log(jobs / span)
    # After the cut, jobs end about as often as they come, so the first end is seldom far off.
    best = np.argmax(gain - late * (lead - cuts))
    if late[best] < _RATE_RATIO * early[best] or gain[best] < _LEAST_GAIN:
        return None
    return first + int(cuts[best])
