"""What is left to know of a training job once its tasks are in the table."""

from dataclasses import dataclass

from gpuvec.fabric.model.network import Ints

# The kinds of communication, in the order in which exposed time is put down to them.
KINDS = ("tensor", "context", "expert", "pipeline", "data")
PHASES = ("forward", "backward", "update")


@dataclass(frozen=True)
class Operations:
    """The job as a graph. An operation is a computation, or transfers that start together."""

    kind: Ints  # [operation] its place in KINDS, or NONE for a computation
    # [operation, 4] Of a computation, the time of its own work with no straggler, and that
    # of the first three kinds of communication, where they stay within servers.
    parts_ns: Ints
    level: Ints  # [operation] the most operations before it
    before: Ints  # [edge] an operation
    after: Ints  # [edge] one that waits for it. Edges are in order of its level, and then of it


@dataclass(frozen=True)
class Passes:
    """[computation] Those of the first worker of each stage, who runs them in this order."""

    operation: Ints
    stage: Ints  # NONE for an update, which is every stage's
    phase: Ints  # its place in PHASES
    micro_batch: Ints  # NONE for an update


@dataclass(frozen=True)
class TrainingJob:
    gpus: int
    tokens: int  # of one step
    model_flops: float  # of one step, with nothing computed twice
    compute_ns: float  # of one step, as the mean over its GPUs
    # A GPU's FLOPs, bytes of products of matrices, and other bytes in a second of computing, were
    # there no power cap.
    rates: tuple[float, float, float]
    memory_bytes: int  # the most on one GPU
    operations: Operations
    passes: Passes
