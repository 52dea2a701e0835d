"""What a GPU spends on its share of a transformer: work, seconds, bytes sent, and memory."""

import math
from dataclasses import dataclass
from functools import cached_property
from operator import add
from typing import NamedTuple

from gpuvec.fabric.model.keys import Gpu
from gpuvec.fabric.model.power import CappedGpu
from gpuvec.fabric.workloads.keys import TrainingKeys
from gpuvec.fabric.workloads.training.layout import Layout
from gpuvec.fabric.workloads.training.transformer import Transformer

VALUE = 2  # bytes of a weight, a gradient or an activation
_OPTIMIZER = 12  # bytes of Adam's state for a parameter: itself and two moments, in 32 bits
_UPDATE = 2 * (_OPTIMIZER + VALUE) + VALUE  # bytes read and written to update one
_SCORE_PASSES, _SCORE_KEPT = 13, 5  # bytes for one of standard attention's scores
_LOGIT_PASSES, _LOGIT_KEPT = 12, 6  # likewise, for the loss in 32 bits


@dataclass(frozen=True)
class Work:
    """What a GPU does. Both its time and its energy follow from this."""

    matmul_flops: float = 0
    flash_flops: float = 0
    matmul_bytes: float = 0
    other_bytes: float = 0

    def __add__(self, other: "Work") -> "Work":
        return Work(*map(add, vars(self).values(), vars(other).values()))

    def __rmul__(self, times: float) -> "Work":
        return Work(*(times * count for count in vars(self).values()))


def _moving(size: float) -> Work:
    return Work(other_bytes=size)


def _matmul(tokens: float, inputs: float, outputs: float) -> Work:
    """Its operations and its bytes, so that a small or a narrow one is less efficient."""
    values = inputs * outputs + tokens * (inputs + outputs) * (outputs > 0)
    return Work(matmul_flops=2 * tokens * inputs * outputs, matmul_bytes=VALUE * values)


class Pass(NamedTuple):
    """One layer, forward or backward, for one micro-batch."""

    seconds: float  # all of it
    attention_seconds: float  # of those, the part that hides context parallelism's transfers
    forwards: int  # how many times it communicates as a forward pass does
    context_rounds: int  # gathers or scatters of keys and values


class Weights(NamedTuple):
    """Parameters on one GPU, before any are sharded among replicas."""

    dense: float
    sparse: float  # of experts that are divided among replicas


@dataclass(frozen=True)
class Costs:
    spec: TrainingKeys
    model: Transformer
    layout: Layout
    gpu: Gpu

    @property
    def _shared_by(self) -> int:
        """The GPUs among which the activations between a layer's blocks are divided."""
        given = self.spec.sequence_parallel
        divided = self.spec.recompute != "full" if given is None else given
        return self.layout.tensor if divided else 1

    def _feed_forward(self, tokens: float, ffn: float) -> Work:
        model, width = self.model, ffn / self.layout.tensor
        activation = _moving(VALUE * model.matrices * tokens * width)
        return model.matrices * _matmul(tokens, model.hidden, width) + activation

    @cached_property
    def _attention(self) -> Work:
        """Forward: the scores, their softmax, and its product with the values."""
        model, layout = self.model, self.layout
        pairs = layout.tokens * layout.sequence / layout.tensor
        if self.spec.attention == "flash":  # which skips the half that the causal mask hides
            return Work(flash_flops=2 * pairs * model.width)
        scores = _moving(_SCORE_PASSES * pairs * model.heads)
        return Work(matmul_flops=4 * pairs * model.width) + scores

    @cached_property
    def _rest(self) -> Work:
        """Forward: all of a layer but that."""
        model, layout, tokens = self.model, self.layout, self.layout.tokens
        projections = 2 * _matmul(
            tokens, model.hidden, model.attention / (2 * model.hidden * layout.tensor)
        )
        # Two norms, which read and write, and two additions, which read twice.
        between = _moving(10 * VALUE * tokens * model.hidden / self._shared_by)
        work = projections + between + self._feed_forward(tokens, model.ffn)
        if model.routed:
            own = model.experts / layout.expert * model.expert_share
            work += own * self._feed_forward(tokens * model.routed / own, model.expert_ffn)
            work += _moving(4 * self.dispatched)  # sorted by expert, and back
        return work

    @property
    def _attention_back(self) -> Work:
        """Twice the forward pass, and what is computed again. Flash attention redoes its scores."""
        recompute, flash = self.spec.recompute, self.spec.attention == "flash"
        again = recompute == "full" or (recompute == "selective" and not flash)
        return (2 + flash / 2 + again) * self._attention

    @property
    def _rest_back(self) -> Work:
        adding_up = _moving(2 * VALUE * sum(self.weights(1)))  # to the gradients so far
        return (2 + (self.spec.recompute == "full")) * self._rest + adding_up

    @property
    def _loss(self) -> Work:
        """Forward: the logits and the loss. Backward is twice that."""
        tokens, words = self.layout.tokens, self.model.vocabulary / self.layout.tensor
        return _matmul(tokens, self.model.hidden, words) + _moving(_LOGIT_PASSES * tokens * words)

    def _sharding(self, weights: Weights) -> Work:
        """What ZeRO 3 costs a GPU each time that it gathers these, or scatters their gradients."""
        holders = self.layout.replicas * self.layout.context
        sharded = weights.dense * (holders > 1) + weights.sparse * (holders > self.layout.expert)
        return _moving(self.gpu.sharding_passes * VALUE * sharded)

    def _update(self, stage: int) -> Work:
        return _moving(_UPDATE * self._own(self.of_stage(stage), self.spec.zero >= 1))

    @cached_property
    def rates(self) -> tuple[float, float, float]:
        """Over all that the job computes in a step: as `TrainingJob.rates`."""
        layer = self._rest + self._attention + self._rest_back + self._attention_back
        micro_batch, updates = self.model.layers * layer + 3 * self._loss, Work()
        for stage in range(self.layout.pipeline):
            micro_batch += 3 * (self.spec.zero == 3) * self._sharding(self.of_stage(stage))
            updates += self._update(stage)
        step = self.layout.micro_batches * micro_batch + updates
        each = 1 / self._uncapped_seconds(step) * step
        return each.matmul_flops + each.flash_flops, each.matmul_bytes, each.other_bytes

    def _uncapped_seconds(self, work: Work) -> float:
        gpu, moved = self.gpu, work.matmul_bytes + work.other_bytes
        at_peak = work.matmul_flops / gpu.matmul_efficiency
        at_peak += work.flash_flops / gpu.attention_efficiency
        return at_peak / gpu.flops + 8 * moved / (gpu.memory_bandwidth * gpu.memory_efficiency)

    @cached_property
    def _slowdown(self) -> float:
        if not isinstance(gpu := self.gpu, CappedGpu):
            return 1
        return gpu.draw.throttled(gpu.draw.demand(self.rates)).slowdown

    def _seconds(self, work: Work) -> float:
        return self._slowdown * self._uncapped_seconds(work)

    @cached_property
    def forward(self) -> Pass:
        attention = self._seconds(self._attention)
        return Pass(self._seconds(self._rest) + attention, attention, 1, 1)

    @cached_property
    def backward(self) -> Pass:
        attention, full = self._seconds(self._attention_back), self.spec.recompute == "full"
        return Pass(self._seconds(self._rest_back) + attention, attention, 1 + full, 2 + full)

    @cached_property
    def loss_seconds(self) -> float:
        return self._seconds(self._loss)

    def sharding_seconds(self, weights: Weights) -> float:
        return self._seconds(self._sharding(weights))

    def update_seconds(self, stage: int) -> float:
        return self._seconds(self._update(stage))

    @property
    def activations(self) -> float:
        """Bytes of a micro-batch between two layers, on all GPUs of a tensor-parallel group."""
        return VALUE * self.layout.tokens * self.model.hidden

    @property
    def reduced(self) -> float:
        """Bytes that tensor parallelism all-reduces in a layer's forward pass."""
        return self.activations * (2 - self.model.expert_share + self.model.routed)

    @property
    def keys_and_values(self) -> float:
        """Bytes that context parallelism gathers in a layer's forward pass."""
        layout = self.layout
        return 2 * VALUE * layout.tokens * layout.context * self.model.kv_width / layout.tensor

    @property
    def dispatched(self) -> float:
        """Bytes that one GPU has for the experts of a layer, its own included."""
        return self.activations * self.model.routed / self.layout.tensor

    def weights(self, layers: int, embeddings: int = 0) -> Weights:
        model, layout = self.model, self.layout
        dense = (layers * model.dense + embeddings * model.embedding) / layout.tensor
        sparse = layers * model.sparse / (layout.tensor * layout.expert)
        return Weights(dense, sparse) if layout.expert > 1 else Weights(dense + sparse, 0)

    @cached_property
    def bucket_layers(self) -> int:
        """At most. They are all of one chunk."""
        chunk = self.model.layers // (self.layout.pipeline * self.layout.chunks)
        return min(math.ceil(self.spec.bucket / (VALUE * sum(self.weights(1)))), chunk)

    def of_stage(self, stage: int) -> Weights:
        stages = self.layout.pipeline
        embeddings = (stage == 0) + (stage == stages - 1) - (self.model.tied and stages == 1)
        return self.weights(self.model.layers // stages, embeddings)

    def _own(self, weights: Weights, sharded: bool) -> float:
        holders = self.layout.replicas * self.layout.context
        shard = (weights.dense + weights.sparse * self.layout.expert) / holders
        return shard if sharded else sum(weights)

    def memory_bytes(self, stage: int, in_flight: int) -> float:
        """With the activations of that many forward passes of a chunk."""
        model, layout, spec, weights = self.model, self.layout, self.spec, self.of_stage(stage)
        states = sum(
            size * self._own(weights, spec.zero >= level)
            for size, level in ((_OPTIMIZER, 1), (VALUE, 2), (VALUE, 3))
        )
        if spec.zero >= 2 and layout.replicas * layout.context > 1:
            # A bucket's gradients before they are scattered, and two buckets' gathered weights.
            outermost = sum(self.weights(self.bucket_layers, stage in (0, layout.pipeline - 1)))
            gathered = outermost + sum(self.weights(self.bucket_layers))
            states += VALUE * (outermost + gathered * (spec.zero == 3))

        inside = 2 * (model.width + model.kv_width) + 2 * model.routed * model.hidden
        inside += model.matrices * (model.ffn + model.routed * model.expert_ffn)
        layer = VALUE * inside / layout.tensor + 5 * VALUE * model.hidden / self._shared_by
        scores = _SCORE_KEPT * model.heads * layout.sequence / layout.tensor
        whole = layer + scores * (spec.attention == "standard")
        kept = {"none": whole, "selective": layer, "full": VALUE * model.hidden / self._shared_by}
        layers = in_flight * model.layers // (layout.pipeline * layout.chunks)
        loss = _LOGIT_KEPT * model.vocabulary / layout.tensor * (stage == layout.pipeline - 1)
        redone = whole - kept[spec.recompute]
        return states + layout.tokens * (layers * kept[spec.recompute] + redone + loss)
