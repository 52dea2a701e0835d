"""The operations of a job's steps and what each waits for, written once for all its workers."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from gpuvec.fabric.model.columns import NONE
from gpuvec.fabric.model.network import Servers
from gpuvec.fabric.model.training import KINDS, PHASES
from gpuvec.fabric.workloads.training.costs import VALUE, Costs, Pass, Weights
from gpuvec.fabric.workloads.training.groups import BLOCKING, Groups
from gpuvec.fabric.workloads.training.layout import Layout


class Operation(NamedTuple):
    """Each worker of its stage has one, unless it is `shared`."""

    step: int
    stage: int
    shared: bool = False
    kind: int = NONE  # its place in KINDS, or NONE for a computation
    team: int = NONE
    size: float = 0  # bytes on each leg, if its collective had one channel
    steps: int = 0  # of its bundles
    ticks: tuple[int, int, int, int] = (0, 0, 0, 0)  # computing, and each blocking kind in a server
    phase: int = PHASES.index("update")  # of a computation, as is the next
    micro_batch: int = NONE


class Turn(NamedTuple):
    """A micro-batch's pass through one of a stage's chunks."""

    forward: bool
    chunk: int
    micro_batch: int


class Slice(NamedTuple):
    """Layers that are computed in one piece, and whose gradients fill one bucket."""

    layers: int
    weights: Weights
    loss: bool  # whether the logits follow it


def warm_up(layout: Layout, stage: int) -> int:
    """The forward passes before a stage begins to alternate."""
    ahead = layout.pipeline - 1 - stage
    if layout.chunks > 1:
        ahead = 2 * ahead + (layout.chunks - 1) * layout.pipeline
    return min(ahead, layout.micro_batches * layout.chunks)


def turns(layout: Layout, stage: int) -> Iterator[Turn]:
    """One forward, one backward. With several chunks, a micro-batch for each stage in each."""
    count, ahead = layout.micro_batches * layout.chunks, warm_up(layout, stage)

    def turn(forward: bool, number: int) -> Turn:
        group, within = divmod(number, layout.pipeline * layout.chunks)
        chunk, place = divmod(within, layout.pipeline)
        chunk = chunk if forward else layout.chunks - 1 - chunk
        return Turn(forward, chunk, group * layout.pipeline + place)

    for number in range(count + ahead):
        if number < count:
            yield turn(True, number)
        if number >= ahead:
            yield turn(False, number - ahead)


class Schedule:
    def __init__(self, costs: Costs, groups: Groups, servers: Servers, tick_ns: int) -> None:
        self._costs, self._groups, self._servers, self._tick_ns = costs, groups, servers, tick_ns
        self._layout = layout = costs.layout
        self._holders = layout.replicas * layout.context  # the GPUs with the same dense weights
        self._zero = costs.spec.zero
        self._layers = costs.model.layers // (layout.pipeline * layout.chunks)  # of a chunk
        self.operations: list[Operation] = []
        self.before: list[int] = []
        self.after: list[int] = []
        # Where the operations that are being added belong, and the last so far of each sort.
        self._step = self._stage = 0
        self._computed = self._reduced = NONE

    @property
    def least_tasks(self) -> int:
        """Counted without making them."""
        layout, passes = self._layout, 2 * self._layout.micro_batches
        sliced = (1, 2, layout.micro_batches + 1, passes)[self._zero] * (self._holders > 1)
        slices = passes + sliced * (math.ceil(self._layers / self._costs.bucket_layers) - 1)
        computations = slices * layout.chunks * layout.pipeline * self._groups.workers
        sends = passes * (layout.pipeline * layout.chunks - 1) * layout.gpus // layout.pipeline
        return self._costs.spec.steps * (computations + sends)

    def build(self) -> None:
        """The optimiser needs the norm of all gradients, so its update is a barrier."""
        stages, update = range(self._layout.pipeline), NONE
        ticks = self._ticks(max(map(self._costs.update_seconds, stages)))
        for step in range(self._costs.spec.steps):
            sent: dict[tuple[bool, int, int], int] = {}
            awaited: dict[tuple[bool, int, int], list[int]] = {}
            ends = []
            for stage in stages:
                self._step, self._stage = step, stage
                self._computed = self._reduced = update
                self._run_stage(sent, awaited)
                ends += [self._computed, *[self._reduced] * (self._reduced != update)]
            for key, operations in awaited.items():
                self.before += [sent[key]] * len(operations)
                self.after += operations
            update = self._add(Operation(self._step, 0, True, ticks=(ticks, 0, 0, 0)), *ends)

    def _run_stage(
        self,
        sent: dict[tuple[bool, int, int], int],
        awaited: dict[tuple[bool, int, int], list[int]],
    ) -> None:
        """Activations are known by their direction, the place they are for, and micro-batch."""
        layout, places = self._layout, self._layout.pipeline * self._layout.chunks
        work = [
            (turn, piece, number == 0, number == len(pieces) - 1)
            for turn in turns(layout, self._stage)
            for pieces in [self._slices(turn)]
            for number, piece in enumerate(pieces)
        ]
        # ZeRO 3 has room for the weights of one slice ahead. The others gather all that they can.
        needs = [index for index, (turn, *_) in enumerate(work) if self._gathers(turn)]
        early = needs[:1] if self._zero == 3 else needs
        gathered = {index: self._data(work[index][1], 1) for index in early}
        for index, (turn, piece, first, last) in enumerate(work):
            if self._zero == 3 and needs and index + 1 < len(work):
                gathered[index + 1] = self._data(work[index + 1][1], 1, self._computed)
            place = turn.chunk * layout.pipeline + self._stage
            onward = 1 if turn.forward else -1
            entries = self._compute(turn, piece, gathered.pop(index, NONE))
            if first and 0 <= place - onward < places:
                awaited[turn.forward, place, turn.micro_batch] = entries
            if self._reduces(turn):
                self._data(piece, 1 if self._zero else 2, self._computed)
            if last and 0 <= place + onward < places:
                name, size = "forward" if turn.forward else "backward", self._costs.activations
                send = self._transfer("pipeline", name, size / layout.tensor, 0)
                sent[turn.forward, place + onward, turn.micro_batch] = self._add(
                    send, self._computed
                )

    def _gathers(self, turn: Turn) -> bool:
        once = self._zero > 0 and turn.forward and turn.micro_batch == 0
        return self._holders > 1 and (once or self._zero == 3)

    def _reduces(self, turn: Turn) -> bool:
        due = self._zero >= 2 or turn.micro_batch == self._layout.micro_batches - 1
        return self._holders > 1 and due and not turn.forward

    def _slices(self, turn: Turn) -> list[Slice]:
        """In the order in which the turn computes them. The embeddings go with the outermost."""
        layout, layers = self._layout, self._layers
        size = self._costs.bucket_layers if self._gathers(turn) or self._reduces(turn) else layers
        place, slices = turn.chunk * layout.pipeline + self._stage, []
        for start in range(0, layers, size):
            count = min(size, layers - start)
            loss = place == layout.pipeline * layout.chunks - 1 and start + count == layers
            own_logits = loss and not (self._costs.model.tied and layout.pipeline == 1)
            embeddings = (place == start == 0) + own_logits
            slices.append(Slice(count, self._costs.weights(count, embeddings), loss))
        return slices if turn.forward else slices[::-1]

    def _data(self, piece: Slice, laps: int, after: int = NONE) -> int:
        """Gathers or scatters a bucket in one lap, or all-reduces it in two. They go in turn."""
        holders = self._holders, self._holders // self._layout.expert
        for name, count, n in zip(Weights._fields, piece.weights, holders, strict=True):
            if count and (steps := laps * (n - 1)):
                ring = self._transfer("data", name, VALUE * count * steps / n, steps)
                self._reduced = self._add(ring._replace(shared=True), self._reduced, after)
        return self._reduced

    def _compute(self, turn: Turn, piece: Slice, weights: int) -> list[int]:
        """Adds a slice's operations, and gives those that need its input.

        Its layers' collectives of one kind follow its computation as one operation. Inside a
        server nothing contends with them, so there they are only added to its time.
        """
        costs, crossing = self._costs, self._groups.crossing
        each = costs.forward if turn.forward else costs.backward
        seconds = piece.layers * each.seconds + piece.loss * costs.loss_seconds * (2 - turn.forward)
        if self._zero == 3:
            seconds += costs.sharding_seconds(piece.weights) * (2 - turn.forward)
        ticks, hiding = self._ticks(seconds), self._ticks(piece.layers * each.attention_seconds)
        loads = dict(self._blocking(each, piece.layers))
        inside = {kind: self._in_a_server(kind, *loads[kind]) for kind in loads.keys() - crossing}
        tensor, context, expert = (inside.get(kind, 0) for kind in BLOCKING)

        entries, inputs = [], [self._computed, weights]
        phase = PHASES.index("forward" if turn.forward else "backward")
        computation = Operation(self._step, self._stage, phase=phase, micro_batch=turn.micro_batch)
        if "context" in crossing:
            attention = computation._replace(ticks=(hiding, 0, 0, 0))
            ring = self._transfer("context", "context", *loads.pop("context"))
            inputs = entries = [self._add(own, *inputs) for own in (attention, ring)]
            ticks = max(ticks - hiding, 1)
        parts = ticks, tensor, max(context - hiding, 0), expert
        self._computed = first = self._add(computation._replace(ticks=parts), *inputs)
        for kind in filter(crossing.__contains__, loads):
            self._computed = self._add(self._transfer(kind, kind, *loads[kind]), self._computed)
        return entries or [first]

    def _blocking(self, each: Pass, layers: int) -> Iterator[tuple[str, tuple[float, int]]]:
        """The bytes on each leg, and the steps, of all these layers' collectives of each kind."""
        costs, layout, passes = self._costs, self._layout, layers * each.forwards
        if (n := layout.tensor) > 1:
            yield "tensor", (passes * costs.reduced * 2 * (n - 1) / n, 2 * passes * 2 * (n - 1))
        if (n := layout.context) > 1:
            steps = layers * each.context_rounds * (n - 1)
            yield "context", (steps * costs.keys_and_values / n, steps)
        if (n := layout.expert) > 1:
            exchanges = math.ceil(2 * passes * costs.model.expert_share)
            yield "expert", (2 * passes * costs.dispatched / n, max(exchanges, 1))

    def _in_a_server(self, kind: str, size: float, steps: int) -> int:
        """Ticks. In an exchange, a GPU's port carries a leg to each of the others."""
        legs = self._layout.expert - 1 if kind == "expert" else 1
        seconds = 8 * size * legs / self._servers.rate + steps * self._servers.delay_ns / 1e9
        return self._ticks(seconds)

    def _ticks(self, seconds: float) -> int:
        return max(round(seconds * 1e9 / self._tick_ns), 1)

    def _transfer(self, kind: str, team: str, size: float, steps: int) -> Operation:
        number = self._groups.team(team, self._stage)
        return Operation(self._step, self._stage, False, KINDS.index(kind), number, size, steps)

    def _add(self, operation: Operation, *awaited: int) -> int:
        number = len(self.operations)
        self.operations.append(operation)
        for earlier in sorted(set(awaited) - {NONE}):
            self.before.append(earlier)
            self.after.append(number)
        return number
