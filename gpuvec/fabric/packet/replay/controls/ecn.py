"""A flow's congestion window under DCTCP."""

from dataclasses import dataclass

from gpuvec.fabric.packet.replay.policies import Flow, PlainControl

_ONE = 65536  # of `cwnd`, `alpha` and the gain


@dataclass(slots=True)
class Dctcp:
    cwnd: int
    alpha: int
    acked: int = 0  # chunks, in the window of data that is being observed
    marked: int = 0
    observing: int = 0  # chunks to hear of until that window ends
    waiting: int = 0  # and until it may cut again


class Twin(PlainControl):
    def init(self, flow: Flow) -> Dctcp:
        return Dctcp(flow.max_window * _ONE, round(self.policy.first_alpha * _ONE))

    def update(self, flow: Flow, state: Dctcp, acks: int, marks: int, drops: int) -> Dctcp:
        state.acked += acks
        state.marked += marks
        state.observing -= acks + drops
        state.waiting -= acks + drops
        if state.observing < 0:
            if state.acked:
                gain, share = round(self.policy.gain * _ONE), _ONE * state.marked // state.acked
                state.alpha = ((_ONE - gain) * state.alpha + gain * share) // _ONE
            state.acked = state.marked = 0
            state.observing = flow.in_flight
        if state.waiting < 0 and (marks or drops):
            state.waiting = flow.in_flight
            cut = state.cwnd // 2 if drops else state.cwnd * state.alpha // (2 * _ONE)
            state.cwnd = max(state.cwnd - cut, _ONE)
        else:
            rise = (acks - marks) * _ONE**2 // state.cwnd
            state.cwnd = min(state.cwnd + rise, flow.max_window * _ONE)
        return state

    def window(self, flow: Flow, state: Dctcp) -> int:
        return state.cwnd // _ONE
