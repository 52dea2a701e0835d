"""A flow's congestion window under DCTCP."""

from dataclasses import dataclass

from gpuvec.fabric.packet.replay.policies import Feedback, Flow, PlainControl

_ONE = 65536  # of `cwnd`, `alpha` and the gain


@dataclass(slots=True)
class Dctcp:
    cwnd: int
    alpha: int = _ONE
    acked: int = 0
    marked: int = 0
    observing: int = 0
    waiting: int = 0


class PlainEcn(PlainControl):
    def init(self, flow: Flow) -> Dctcp:
        return Dctcp(flow.max_window * _ONE)

    def update(self, flow: Flow, state: Dctcp, feedback: Feedback) -> Dctcp:
        state.acked += feedback.acks
        state.marked += feedback.marks
        state.observing -= feedback.acks + feedback.drops
        state.waiting -= feedback.acks + feedback.drops
        if state.observing < 0:
            if state.acked:
                gain, share = round(self.policy.gain * _ONE), _ONE * state.marked // state.acked
                state.alpha = ((_ONE - gain) * state.alpha + gain * share) // _ONE
            state.acked = state.marked = 0
            state.observing = flow.in_flight
        if state.waiting < 0 and (feedback.marks or feedback.drops):
            state.waiting = flow.in_flight
            cut = state.cwnd // 2 if feedback.drops else state.cwnd * state.alpha // (2 * _ONE)
            state.cwnd = max(state.cwnd - cut, _ONE)
        else:
            rise = (feedback.acks - feedback.marks) * _ONE**2 // state.cwnd
            state.cwnd = min(state.cwnd + rise, flow.max_window * _ONE)
        return state

    def window(self, flow: Flow, state: Dctcp) -> int:
        return state.cwnd // _ONE
