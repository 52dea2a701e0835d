"""The queue, recovery and defaults that a control brings, and the combinations that cannot work."""

from operator import attrgetter

from gpuvec.fabric.model import keys
from gpuvec.fabric.model.defaults import unless_given
from gpuvec.fabric.policies.base import Control, Defaults, Scale
from gpuvec.inputs.errors import InputError


def defaults_of(control: Control, scale: Scale) -> Defaults:
    """Refuses what a user's own control should not give."""
    try:
        usual = control.defaults(scale)
        for path, value in usual.keys.items():
            attrgetter(path)(keys.USUAL)
            if not isinstance(value, int | float) or value < 0:
                raise ValueError(f"{path} is not a number of 0 or more")
    except Exception as error:
        raise InputError(
            f"{control.name}.defaults: {type(error).__name__}: {error}; return Defaults with the "
            "paths of a scenario's keys, and values in bytes, nanoseconds and bits a second"
        ) from error
    return usual


def with_transport(given: keys.Fabric, control: Control, source: str) -> keys.Fabric:
    """With the control's usual queue and recovery, where the scenario names none."""
    if control.usual_queue not in keys.QUEUES or control.usual_recovery not in keys.RECOVERIES:
        raise InputError(
            f"{control.name}: usual_queue is one of {', '.join(keys.QUEUES)}, and usual_recovery "
            f"one of {', '.join(keys.RECOVERIES)}; write those"
        )
    spec = unless_given(given, "topology.queue", control.usual_queue)
    spec = unless_given(spec, "transport.recovery", control.usual_recovery)

    def named(path: str, value: str | None, own: str | None) -> str:
        return f"{path} '{value}'" + f" (the default under {control.name})" * (own is None)

    queue = named("topology.queue", spec.topology.queue, given.topology.queue)
    recovery = named("transport.recovery", spec.transport.recovery, given.transport.recovery)
    if spec.topology.queue == "trim" and spec.transport.recovery == "go_back_n":
        raise InputError(
            f"{source}: {queue} cannot work with {recovery}: a trimmed header asks for its one "
            "chunk again; set the recovery to selective, or the queue to pfc or drop"
        )
    for index, fault in enumerate(spec.faults):
        if fault.paused and spec.topology.queue != "pfc":
            raise InputError(
                f"{source}: faults.{index}.paused cannot work with {queue}, whose links heed no "
                "pause frames; set the queue to pfc, or use a loss of 1"
            )
    return spec
