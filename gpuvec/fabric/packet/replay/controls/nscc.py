"""A flow's congestion window under NSCC."""

from dataclasses import dataclass

from gpuvec.fabric.packet.replay.policies import Ack, Flow, PlainControl

_ONE = 65536  # of `cwnd` and the parameters
_WEIGHT = 819  # of a sample in `average`, out of _ONE
_REFERENCE_NS, _REFERENCE_BDP = 12_000, 150_000  # of the network that the increases are stated for
_QUIET_NS = 1000


@dataclass(slots=True)
class Window:
    """Times are in nanoseconds."""

    base: int  # the least round trip seen
    adjusted_at: int  # of the last steady increase
    cwnd: int = 0  # in 1/_ONE of a chunk
    average: int = 0  # of the delay, in 1/256 ns
    streak: int = 0  # acknowledgements in a row with no mark and next to no delay
    earned: int = 0  # the increase that is not yet applied
    unapplied: int = 0  # the acknowledgements since one was
    ignoring: int = 0  # chunks still in flight from before a quick adapt
    achieved: int = 0  # chunks acknowledged in this period of quick adapt
    cut_at: int = 0
    period_ends: int = 0
    congested: bool = False  # at this boundary, a marked chunk was delayed beyond the target
    late: bool = False  # the last delay was over four targets
    lost: bool = False  # a chunk, since the last quick adapt


def _fixed(parameter: float) -> int:
    return round(parameter * _ONE)


def _bdp(flow: Flow, time_ns: int) -> int:
    return time_ns * (flow.line_rate // 10**6) // 8000


def _scaled(flow: Flow, parameter: float) -> int:
    return _fixed(parameter) * _bdp(flow, flow.longest_rtt_ns) // _REFERENCE_BDP


class Twin(PlainControl):
    def init(self, flow: Flow) -> Window:
        state = Window(flow.longest_rtt_ns, flow.tick * flow.tick_ns)
        state.cwnd = self._most(flow, state)
        return state

    def on_ack(self, flow: Flow, state: Window, ack: Ack) -> Window:
        policy, target, rtt = self.policy, self._target(flow), ack.arrived_ns - ack.left_ns
        state.base = min(state.base, rtt)
        delay = rtt - state.base
        above = delay >= target
        sample = state.base // 4 if above and not ack.marked else delay
        state.average += ((sample << 8) - state.average) * _WEIGHT // _ONE
        quiet = not ack.marked and not above and delay < _QUIET_NS
        if quiet and (state.streak + 1) * _ONE > state.cwnd:
            state.cwnd += _scaled(flow, policy.fast_increase)
            state.streak = 2**31 - 1
        else:
            state.streak = state.streak + 1 if quiet else 0
            if not ack.marked and above:
                state.earned += _fixed(policy.fair_increase) * _REFERENCE_NS
            elif not ack.marked:
                state.earned += _fixed(policy.proportional_increase) * (target - delay)
            elif state.ignoring > 1:
                state.earned = 0
            elif above:
                state.congested = True
        state.ignoring -= 1
        state.late = delay > 4 * target
        return state

    def update(self, flow: Flow, state: Window, acks: int, marks: int, drops: int) -> Window:
        now, most = flow.tick * flow.tick_ns, self._most(flow, state)
        state.ignoring -= drops
        state.achieved += acks
        state.lost |= drops > 0
        weight = min(_WEIGHT * drops, _ONE)
        state.average += ((flow.longest_rtt_ns << 8) - state.average) * weight // _ONE
        state.cwnd -= min(max(1 - state.ignoring, 0), drops) * _ONE
        self._decrease(flow, state, now)
        state.cwnd = min(max(state.cwnd, _ONE), most)
        if state.ignoring > 0 and marks == acks:
            state.unapplied = 0
        else:
            self._increase(flow, state, now, acks)
            if now > state.period_ends:
                self._quick_adapt(flow, state, now)
        state.cwnd = min(max(state.cwnd, _ONE), most)
        return state

    def window(self, flow: Flow, state: Window) -> int:
        return state.cwnd // _ONE

    def _decrease(self, flow: Flow, state: Window, now: int) -> None:
        delay, target = max(state.average >> 8, 1), self._target(flow)
        if state.congested and delay > target and now - state.cut_at > state.base:
            share = min(_fixed(self.policy.decrease) * (delay - target) // delay, _ONE // 2)
            state.cwnd -= state.cwnd * share // _ONE
            state.cut_at = now
        state.congested = False

    def _increase(self, flow: Flow, state: Window, now: int, acks: int) -> None:
        state.unapplied += acks
        steady = acks > 0 and now - state.adjusted_at > flow.longest_rtt_ns
        if steady or state.unapplied > 8:
            scale = _scaled(flow, 1)
            earned = min(state.earned // _REFERENCE_NS, 2**62 // max(scale, 1))
            state.cwnd += earned * scale // state.cwnd
            state.earned = state.unapplied = 0
        if steady:
            state.cwnd += _scaled(flow, self.policy.steady_increase)
            state.adjusted_at = now

    def _quick_adapt(self, flow: Flow, state: Window, now: int) -> None:
        enough = self._most(flow, state) * _fixed(self.policy.quick_adapt) // _ONE
        if state.period_ends and (state.lost or state.late) and state.achieved * _ONE < enough:
            state.cwnd, state.ignoring = state.achieved * _ONE, flow.in_flight
            state.earned = state.unapplied = 0
            state.lost = False
        state.achieved, state.period_ends = 0, now + state.base + self._target(flow)

    def _target(self, flow: Flow) -> int:
        return _fixed(self.policy.target_rtts) * flow.longest_rtt_ns // _ONE

    def _most(self, flow: Flow, state: Window) -> int:
        most = _fixed(self.policy.max_bdps) * _bdp(flow, state.base) // (flow.chunk + flow.header)
        return min(max(most, _ONE), flow.max_window * _ONE)
