"""Whether a user's policies can be part of a sprint, which is one kernel."""

from dataclasses import replace
from functools import lru_cache

import jax
import jax.numpy as jnp

from gpuvec.pool.engine.shape import Shape
from gpuvec.pool.engine.support import whole
from gpuvec.pool.policies import calls
from gpuvec.pool.policies.base import Cluster, Job, Need, Queue
from gpuvec.runtime.arrays import bits
from gpuvec.runtime.plain import is_plain


@lru_cache(maxsize=32)
def suits_one_kernel(shape: Shape) -> bool:
    """Whether a step has only plain operations, as tracing the policies on stand-ins shows."""

    def call_all() -> None:
        order, placement = (
            own.bind({key: jnp.ones(size, dtype) for key, size, dtype in own.traced})
            for own in (shape.queue, shape.placement)
        )
        one, lengths = whole(1), (shape.hosts, shape.sizes, shape.groups, max(shape.users, 1))
        hosts, sizes, keys, users = (jnp.ones(length, jnp.int64) for length in lengths)
        job = Job(*[one] * len(Job._fields))._replace(spans=one > 0, seed=bits(one))
        cluster = Cluster(
            hosts, hosts, one, one, lambda _: hosts, lambda _: one, hosts, hosts, hosts
        )
        cluster = replace(cluster, total_gpus=one, priorities=(one, one), fair_share=lambda: users)
        if shape.preempts:
            cluster = replace(cluster, free_for=lambda rank: hosts + whole(rank)[..., None])

        def ordered(function: object) -> Queue:
            function(job)  # type: ignore[operator]
            return queue

        queue = Queue(one, sizes, keys, lambda _: one, lambda _: job, Need(*[sizes] * 4), ordered)
        own, other = calls.initial_state(order, cluster), calls.initial_state(placement, cluster)
        calls.waits_as(order, job, one)
        calls.demoted_in(order, job)
        calls.next_place(order, queue, cluster, own)
        calls.next_state(order, job, cluster, own)
        calls.next_host(placement, job, cluster, other)
        calls.next_state(placement, job, cluster, other, one)

    if not shape.checks_policies:
        return True
    with jax.enable_x64(True):
        return is_plain(jax.make_jaxpr(call_all)())
