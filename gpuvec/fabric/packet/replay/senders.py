"""The senders: they call their flows' policies, and serve the flows round-robin."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import Any

from gpuvec.fabric.model.network import PS_PER_NS
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.fabric.packet.replay.agenda import FEEDBACK, GO_BACK, SEND, UPDATE, Agenda
from gpuvec.fabric.packet.replay.connections import Pacer, SharedControl
from gpuvec.fabric.packet.replay.flows import ActiveFlow, GoBackFlow
from gpuvec.fabric.packet.replay.links import Chunk, Link
from gpuvec.fabric.packet.replay.policies import Ack, in_plain_python
from gpuvec.fabric.packet.replay.routes import RouteFinder
from gpuvec.fabric.policies.base import TAGS
from gpuvec.inputs.errors import InputError
from gpuvec.inputs.policy import split
from gpuvec.runtime.draws import wrap

_LONGEST_PROMPT_NOTICE = 256  # ticks


@dataclass(slots=True)
class _Host:
    """The ready flows are in two heaps: those numbered above `served`, and the next round's.

    A flow that is cut off, or whose window shrinks, stays there until its turn, and is passed over.
    """

    link: Link
    served: int = -1
    this_round: list[int] = field(default_factory=list)
    next_round: list[int] = field(default_factory=list)
    awake: bool = False  # it has a SEND on the agenda


class Senders:
    def __init__(
        self, scenario: Scenario, seed: int, links: list[Link], finder: RouteFinder, agenda: Agenda
    ) -> None:
        self._scenario = scenario
        self._seed = seed
        self._finder = finder
        self._agenda = agenda
        self._tick_ns = scenario.network.tick_ns
        self._router = in_plain_python(scenario.router)
        self._control = in_plain_python(scenario.control)
        router = split(scenario.router)[0]
        self._router_hears, self._router_updates = map(router.overrides, ("on_ack", "update"))
        self._control_hears, paced = map(split(scenario.control)[0].overrides, ("on_ack", "pace"))
        self._pacer = Pacer(self._control, self._tick_ns, agenda) if paced else None
        shared = scenario.control.per_connection
        self._shared = SharedControl(self._control, agenda) if shared else None
        self._goes_back = scenario.transport.recovery == "go_back_n"
        self._one_route = scenario.router.routes_at_once == 1
        self._hosts = [_Host(link) for link in links[: scenario.network.graph.hosts]]
        self._handed_on: dict[int, tuple[int, Any]] = {}  # sent_bytes and state, by connection
        self.flows: dict[int, ActiveFlow] = {}

    def start(self, number: int, tick: int, held: bool) -> None:
        """A flow is `held` if it must first cross a scale-up switch to its NIC."""
        kind = GoBackFlow if self._goes_back else ActiveFlow
        self.flows[number] = flow = kind(self._scenario, self._seed, number, self._finder)
        flow.tick = tick
        if held:
            flow.hold(crossed=0)
        flow.sent_bytes, flow.router_state = self._handed_on.pop(flow.connection, (0, None))
        flow.control_state = self._control.init(flow)
        if self._shared:
            self._shared.join(flow)
        if flow.routes.crosses and not flow.sent_bytes:
            flow.router_state = self._router.init(flow)
        flow.updated_state = flow.router_state
        self._resize(flow)
        self._visit(flow, tick)

    def crossed(self, number: int, total: int, tick: int) -> None:
        """So many of a flow's bytes have reached its NIC by now."""
        self.flows[number].hold(total)
        self._enlist(self.flows[number], tick)

    def review(self, tick: int) -> None:
        """The dead links have changed."""
        for flow in self.flows.values():
            flow.routes = self._finder.between(flow.src, flow.dst)
            self._enlist(flow, tick)
            self._visit(flow, tick)

    def resume(self, src: int, tick: int) -> None:
        """A host's link may no longer be paused."""
        host = self._hosts[src]
        if not host.awake and (host.this_round or host.next_round):
            self._wake(src, tick)
        if not self._control.settled:
            for flow in self.flows.values():
                if flow.src == src:
                    self._visit(flow, tick)

    def pace_allows(self, number: int, tick: int) -> None:
        """The clock of a flow's connection may no longer stop it."""
        if flow := self.flows.get(number):
            self._enlist(flow, tick)

    def delivered(self, chunk: Chunk, now_ns: int) -> bool:
        """Gives whether the target accepts it."""
        flow = self.flows[chunk.flow]
        ack = Ack(chunk.tag, chunk.marked, chunk.sent_ns, now_ns + flow.path_ns, chunk.left_ns)
        self._news(flow, ack.arrived_ns)[0].append(ack)
        return flow.accepts(chunk, ack.arrived_ns)

    def dropped(self, chunk: Chunk, now_ns: int) -> None:
        flow = self.flows[chunk.flow]
        self._news(flow, now_ns + flow.notice_ns)[1].append(chunk.payload)

    def trimmed(self, chunk: Chunk, header_ns: int) -> int:
        """Its header reaches the target then. Gives the boundary at which the sender learns."""
        flow = self.flows[chunk.flow]
        self._news(flow, header_ns + flow.path_ns)[1].append(chunk.payload)
        return flow.ticks(header_ns + flow.path_ns)

    def learn(self, flow: ActiveFlow, tick: int) -> tuple[int, int]:
        """Takes in a boundary's feedback. Gives the marks, and the payload to send again."""
        acks, drops = flow.news.pop(tick)
        marks = sum(ack.marked for ack in acks)
        feedback = len(acks), marks, len(drops)
        flow.tick = tick
        retried = flow.hear(acks, drops)
        if router_hears := self._router_hears and flow.routes.crosses:
            for ack in acks:
                flow.router_state = self._router.on_ack(flow, flow.router_state, ack)
        if self._shared:
            self._shared.hear(flow, feedback)
        if flow.end_ns is not None:
            del self.flows[flow.number]
            self._handed_on[flow.connection] = flow.sent_bytes, flow.router_state
            return marks, retried
        if not self._shared:
            if self._control_hears:
                for ack in acks:
                    flow.control_state = self._control.on_ack(flow, flow.control_state, ack)
            flow.control_state = self._control.update(flow, flow.control_state, *feedback)
            self._resize(flow)
        if router_hears or not self._control.settled:
            self._visit(flow, tick)
        # Only news can make a flow due to go back. If more comes first, it finds that it is not.
        if self._goes_back and (due := flow.goes_back_at()) is not None:
            self._agenda.at_boundary(due, GO_BACK, flow.number)
        return marks, retried

    def update_connection(self, key: int, tick: int) -> None:
        assert self._shared is not None
        for flow in self._shared.update(key):
            flow.tick = tick
            self._resize(flow)

    def go_back(self, number: int, tick: int) -> tuple[bool, int, int] | None:
        """If a flow goes back now: whether by a timeout, and the chunks and payload to repeat."""
        if not isinstance(flow := self.flows.get(number), GoBackFlow):
            return None
        flow.tick = tick
        if flow.goes_back_at() != tick:
            return None
        chunks, payload = flow.go_back()
        self._enlist(flow, tick)
        if not self._control.settled:
            self._visit(flow, tick)
        return flow.nak_tick != tick, chunks, payload

    def under_way(self, tick: int) -> int:
        """The chunks in flight at a boundary, less the dropped ones whose notices are deferred."""
        flows, delay_ns = self.flows.values(), self._scenario.transport.retry_delay or 0
        chunks, delay = sum(flow.in_flight for flow in flows), self._scenario.ticks(delay_ns)
        if delay > _LONGEST_PROMPT_NOTICE and not self._goes_back:
            news = (item for flow in flows for item in flow.news.items())
            chunks -= sum(len(drops) for due, (_, drops) in news if due - (delay - 1) <= tick)
        return chunks

    def update(self, flow: ActiveFlow, tick: int) -> int | None:
        """Step 5 of a boundary, and the window for step 6. Gives the new route, if it changes."""
        before, flow.updated_state = flow.updated_state, flow.router_state
        if flow.routes.cut_off:
            return None
        flow.tick = tick
        if not self._control.settled and self._window_matters(flow):
            self._resize(flow)
            self._visit(flow, tick + 1)
        if not flow.routes.crosses:
            return None
        if self._router_updates:
            flow.updated_state = flow.router_state = self._router.update(flow, flow.router_state)
            self._visit_if_unsettled(flow)
        if not self._one_route or flow.router_state is before:
            return None
        old, new = (self._route(flow, state)[0] for state in (before, flow.router_state))
        return new if new != old else None

    def send(self, src: int, tick: int) -> Iterator[Chunk]:
        """A host's chunks of one boundary. The caller puts each on the link before the next."""
        host, end_ps = self._hosts[src], (tick + 1) * self._tick_ns * PS_PER_NS
        served: dict[int, tuple[int, int, int]] = {}  # by flow: its bytes, last route and tag
        if host.link.paused:
            host.awake = False
            return
        pacer = self._pacer
        while (host.this_round or host.next_round) and host.link.free_ps < end_ps:
            if not host.this_round:
                host.this_round, host.next_round = host.next_round, host.this_round
            if (flow := self.flows.get(heappop(host.this_round))) is None:
                continue  # it went back, and the first copies of its chunks were accepted after all
            if ready := flow.ready() and (not pacer or pacer.allows(flow, tick)):
                host.served, flow.tick = flow.number, tick
                sent_bytes, route, tag = served.get(flow.number, (0, 0, 0))
                if flow.routes.crosses and not (self._one_route and flow.sending):
                    route, tag = self._checked(*self._route(flow, flow.router_state))
                payload, first_byte = min(flow.unsent, flow.chunk), flow.size - flow.unsent
                if pacer:
                    pacer.spend(flow, payload)
                served[flow.number] = sent_bytes + payload, route, tag
                flow.unsent -= payload
                flow.sending += 1
                flow.sent = wrap(flow.sent + 1)
                path = self._finder.path(src, flow.dst, route)
                yield Chunk(flow.number, payload, first_byte, tag, tick * self._tick_ns, iter(path))
            flow.enlisted = ready and flow.ready()
            if flow.enlisted:
                heappush(host.next_round, flow.number)
        for number, (sent_bytes, _, _) in served.items():
            flow = self.flows[number]
            flow.have_sent(sent_bytes)
            if self._router_updates and flow.routes.crosses:
                self._visit_if_unsettled(flow)
        if pacer:
            pacer.settle(tick)
        host.awake = False
        if host.this_round or host.next_round:
            self._wake(src, tick)

    def _route(self, flow: ActiveFlow, state: Any) -> tuple[int, int]:
        chosen = self._router.route(flow, state)
        return chosen if isinstance(chosen, tuple) else (chosen, chosen)

    def _checked(self, route: int, tag: int) -> tuple[int, int]:
        if (routed := 0 <= route < self._finder.count) and 0 <= tag < TAGS:
            return route, tag
        what, value, count = ("tag", tag, TAGS) if routed else ("route", route, self._finder.count)
        got = f"{self._scenario.router.name}.route returned the {what} {value}"
        raise InputError(f"{got}; it must return a {what} from 0 to {count - 1}")

    def _news(self, flow: ActiveFlow, time_ns: int) -> tuple[list[Ack], list[int]]:
        if (tick := flow.ticks(time_ns)) not in flow.news:
            flow.news[tick] = [], []
            self._agenda.at_boundary(tick, FEEDBACK, flow.number)
        return flow.news[tick]

    def _visit(self, flow: ActiveFlow, tick: int) -> None:
        """Puts an UPDATE on the agenda, at this boundary or the next, unless one is there."""
        needed = self._router_updates or self._router_hears or not self._control.settled
        if needed and flow.update_tick < tick:
            flow.update_tick = tick
            self._agenda.at_boundary(tick, UPDATE, flow.number)

    def _visit_if_unsettled(self, flow: ActiveFlow) -> None:
        if not self._router.is_settled(flow, flow.router_state):
            self._visit(flow, flow.tick + 1)

    def _window_matters(self, flow: ActiveFlow) -> bool:
        """If it does not, that can change only with news, a rewind or a resume."""
        has_room = flow.outstanding() < flow.max_window
        return bool(flow.unsent) and has_room and not self._hosts[flow.src].link.paused

    def _resize(self, flow: ActiveFlow) -> None:
        flow.window = min(max(self._control.window(flow, flow.control_state), 1), flow.max_window)
        self._enlist(flow, flow.tick)

    def _enlist(self, flow: ActiveFlow, tick: int) -> None:
        """Give a flow a turn if it is ready and has none."""
        if flow.enlisted or not flow.ready():
            return
        flow.enlisted = True
        host = self._hosts[flow.src]
        heappush(host.this_round if flow.number > host.served else host.next_round, flow.number)
        if not host.awake:
            self._wake(flow.src, tick)

    def _wake(self, src: int, tick: int) -> None:
        """Sleep until the tick in which the link comes free, however many ticks away that is."""
        host = self._hosts[src]
        host.awake = True
        free_tick = host.link.free_ps // (self._tick_ns * PS_PER_NS)
        self._agenda.at_boundary(max(tick, free_tick), SEND, src)
