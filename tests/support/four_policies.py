"""A user's module, with a policy for each role. What each parameter does is known."""

import jax.numpy as jnp

from gpuvec.policies import Control, Placement, QueueOrder, Router, Share


class Split(Router):
    """Sends a share of the chunks by route 0, and the rest by route 1."""

    share: Share = 0.25

    def route(self, flow, routes, state):
        return jnp.where(flow.draw(1000, flow.number, flow.sent) < self.share * 2**32, 0, 1)


class Capped(Control):
    chunks: int = 64

    def window(self, flow, state):
        return self.chunks


class Weighted(QueueOrder):
    """At a weight above 0 short jobs pass long ones, and below 0 long ones pass short ones."""

    weight: float = -10.0

    def key(self, job):
        return job.submit_us + jnp.round(self.weight * job.limit_us).astype(jnp.int64)


class Preferring(Placement):
    host: int = 0

    def choose(self, job, cluster, state):
        return cluster.best(job, start=self.host)
