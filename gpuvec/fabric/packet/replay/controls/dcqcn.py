"""A connection's rate under DCQCN.

The state changes only when the sender learns of a mark, which is a notification. The periods of
`alpha` and of cuts are counted from the first one. The decay of `alpha` and the rise of the rate
since then are worked out in closed form, so that neither needs a timer.
"""

from typing import NamedTuple

from gpuvec.fabric.packet.replay.policies import Flow, PlainControl

_ONE = 2**30  # of `alpha` and the gain
_DECAY_BITS = 18


class Rates(NamedTuple):
    rate: int
    target: int
    cut_ns: int = 0
    alpha: int = _ONE
    first_ns: int | None = None  # of its notifications
    last_ns: int = 0


def _closed(gap: int, steps: int) -> int:
    return gap - (gap >> steps)


class Twin(PlainControl):
    def init(self, flow: Flow) -> Rates:
        return Rates(flow.line_rate, flow.line_rate)

    def update(self, flow: Flow, state: Rates, acks: int, marks: int, drops: int) -> Rates:
        if not marks:
            return state
        policy, now = self.policy, flow.tick * flow.tick_ns
        if (first := state.first_ns) is None:
            return self._cut(flow, state._replace(first_ns=now, last_ns=now))

        def periods_since(then: int, interval: int) -> int:
            return (now - first) // interval - (then - first) // interval

        if periods := periods_since(state.last_ns, policy.alpha_interval):
            state = state._replace(alpha=self._alpha_after(state.alpha, periods - 1))
        if periods_since(state.cut_ns, policy.decrease_interval):
            state = self._cut(flow, state)
        return state._replace(last_ns=now)

    def window(self, flow: Flow, state: Rates) -> int:
        return flow.max_window

    def pace(self, flow: Flow, state: Rates) -> int:
        policy, line = self.policy, flow.line_rate
        steps = (flow.tick * flow.tick_ns - state.cut_ns) // policy.increase_interval
        steps = min(steps, policy.recovery_steps + 64 + line // policy.hyper_increase)
        active = max(steps - policy.recovery_steps, 0)
        hyper = max(active - 1, 0)
        rate = state.rate + _closed(state.target - state.rate, steps)
        rate += _closed(policy.increase, active)
        rate += hyper * policy.hyper_increase - _closed(policy.hyper_increase, hyper)
        return min(line, int(rate))

    def _alpha_after(self, alpha: int, quiet: int) -> int:
        """One period with a notification, and then so many without."""
        gain: int = round(self.policy.gain * _ONE)
        kept = _ONE - gain
        alpha = kept * alpha // _ONE + gain
        for bit in range(_DECAY_BITS):
            if quiet >> bit & 1:
                alpha = alpha * kept // _ONE
            kept = kept * kept // _ONE
        return 0 if quiet >> _DECAY_BITS else alpha

    def _cut(self, flow: Flow, state: Rates) -> Rates:
        now, pace = flow.tick * flow.tick_ns, self.pace(flow, state)
        target = pace if now - state.cut_ns >= self.policy.increase_interval else state.target
        rate = min(max(pace - (pace * (state.alpha >> 14) >> 17), self.policy.min_rate), pace)
        return state._replace(rate=rate, target=target, cut_ns=now)
