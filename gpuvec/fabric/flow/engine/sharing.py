"""Max-min sharing: the transfers that an event can affect are given new rates, in rounds."""

from functools import partial

import jax.numpy as jnp
from jax import Array, lax

from gpuvec.fabric.flow.engine import neighbours, places, timers
from gpuvec.fabric.flow.engine.params import Params
from gpuvec.fabric.flow.engine.places import Loads
from gpuvec.fabric.flow.engine.shape import Shape
from gpuvec.fabric.flow.engine.state import Places, Sending, Sharing, State
from gpuvec.fabric.flow.engine.support import Where, after, gather, kept, scatter, sweep, when
from gpuvec.fabric.model.transfers import UNCAPPED, WHOLE


def _look_up(shape: Shape, params: Params, state: State, place: Array) -> tuple[Places, Loads]:
    own = gather(state.places, place)
    return own if shape.long else own._replace(lead=place), Loads.of(shape, params, own.row)


def reopen(shape: Shape, params: Params, wanted: Where, state: State) -> State:
    """Readies the affected transfers for new rates. Those that have drained leave the links."""
    faults = gather(params.epochs.state, state.epoch) if shape.states > 1 else 0

    def unfix(place: Array, where: Where, state: State) -> State:
        sharing, (own, (link, weight)) = state.sharing, _look_up(shape, params, state, place)
        full = gather(jnp.ravel(params.links.capacity), faults * shape.links + link) * WHOLE
        sharing = sharing._replace(
            unfixed=sharing.unfixed.plus(shape, place, where),
            spare=scatter(shape, "set", sharing.spare, link, full, where),
            weight=scatter(shape, "add", sharing.weight, link, weight, where),
            pooled=sharing.pooled | jnp.any(where & (own.lead != place)),
        )
        return state._replace(sharing=sharing)

    def visit(place: Array, where: Where, state: State) -> State:
        own, _ = _look_up(shape, params, state, place)
        goes_on = kept(gather(state.sending.left, own.lead) > 0)
        state = when(shape, where & goes_on, partial(unfix, place), state)
        return when(shape, where & ~goes_on, partial(places.vacate, shape, params, place), state)

    unwanted = jnp.logical_not(wanted)
    sharing = state.sharing._replace(pooled=state.sharing.pooled & unwanted)
    state = state._replace(stale=state.stale & unwanted, sharing=sharing)
    return neighbours.search(shape, state, wanted, visit)


def drains_at(own: Sending) -> Array:
    """The boundary by which a transfer will have sent all, at its present rate."""
    ticks = _over(own.left + own.rate - 1, own.rate)
    return jnp.where(own.rate > 0, own.since + ticks, timers.NEVER)


def _change_rate(shape: Shape, turn: Array, where: Where, state: State) -> State:
    place = gather(state.sharing.changed.places, turn)
    left, rate = gather(state.sending, place).left_at(state.tick), gather(state.sharing.bid, place)
    own, task = Sending(kept(left), state.tick, rate), gather(state.places.task, place)
    return state._replace(
        sending=scatter(shape, "set", state.sending, after(own.left, place), own, where),
        timers=timers.set_for(shape, state.timers, task, drains_at(own), where),
    )


def share(shape: Shape, params: Params, state: State) -> State:
    """One round. Transfers with several rows need a pass more for their bids, and for fixing."""
    unfixed, round_ = state.sharing.unfixed.length, state.sharing.round + 1

    def look_up(sharing: Sharing, turn: Array) -> tuple[Array, Places, Loads]:
        place = kept(gather(sharing.unfixed.places, turn))
        return place, *_look_up(shape, params, state, place)

    def offers(sharing: Sharing, own: Places, loads: Loads) -> tuple[Array, Array]:
        """Those of a row's links, and the least of them and its cap."""
        spare, weight = gather((sharing.spare, sharing.weight), loads.link)
        offer = _over(spare, weight)
        return offer, jnp.minimum(offer.min(axis=-1), own.cap)

    def is_fixed(sharing: Sharing, own: Places, loads: Loads, bid: Array) -> Array:
        tight = gather(sharing.undercut, loads.link) != round_
        return jnp.asarray(tight.any(axis=-1) | (bid == own.cap))

    def pool_bids(turn: Array, where: Where, sharing: Sharing) -> Sharing:
        _, own, loads = look_up(sharing, turn)
        least = offers(sharing, own, loads)[1]
        return sharing._replace(bids=scatter(shape, "min", sharing.bids, own.lead, least, where))

    def bid(turn: Array, where: Where, sharing: Sharing) -> Sharing:
        place, own, loads = look_up(sharing, turn)
        offer, least = offers(sharing, own, loads)
        least = jnp.minimum(least, gather(sharing.bids, own.lead)) if shape.long else least
        # The round where it bids below the offer, or else 0. A comparison would become a branch.
        undercut = round_ & (least[..., None] - offer >> 62)
        return sharing._replace(
            bid=scatter(shape, "set", sharing.bid, place, least, where),
            undercut=scatter(shape, "max", sharing.undercut, loads.link, undercut, where),
        )

    def pool_fixings(turn: Array, where: Where, sharing: Sharing) -> Sharing:
        place, own, loads = look_up(sharing, turn)
        fixed = is_fixed(sharing, own, loads, gather(sharing.bid, place))
        return sharing._replace(
            bids=scatter(shape, "set", sharing.bids, own.lead, UNCAPPED, where),
            fixed=scatter(
                shape, "max", sharing.fixed, own.lead, jnp.where(fixed, round_, 0), where
            ),
        )

    def fix(turn: Array, where: Where, sharing: Sharing) -> Sharing:
        place, own, loads = look_up(sharing, turn)
        rate = gather(sharing.bid, place)
        fixed = is_fixed(sharing, own, loads, rate)
        fixed = kept(fixed | (gather(sharing.fixed, own.lead) == round_) if shape.long else fixed)
        changed = fixed & (place == own.lead) & (rate != gather(state.sending.rate, place))
        taken = -loads.weight * fixed[..., None].astype(jnp.int64)
        return sharing._replace(
            spare=scatter(shape, "add", sharing.spare, loads.link, taken * rate[..., None], where),
            weight=scatter(shape, "add", sharing.weight, loads.link, taken, where),
            unfixed=sharing.unfixed.plus(shape, place, where & ~fixed),
            changed=sharing.changed.plus(shape, place, where & changed),
        )

    sharing, pooled = state.sharing, jnp.where(state.sharing.pooled, unfixed, 0)
    sharing = sweep(shape, pooled, pool_bids, sharing) if shape.long else sharing
    sharing = sweep(shape, unfixed, bid, sharing)
    sharing = sweep(shape, pooled, pool_fixings, sharing) if shape.long else sharing
    sharing = sharing._replace(
        round=round_, unfixed=sharing.unfixed.emptied(), changed=sharing.changed.emptied()
    )
    state = state._replace(sharing=sweep(shape, unfixed, fix, sharing))
    return sweep(shape, state.sharing.changed.length, partial(_change_rate, shape), state)


def _over(dividend: Array, divisor: Array) -> Array:
    """Rounded down, for numbers that are not negative. A divisor of 0 counts as 1."""
    unsigned = (x.astype(jnp.uint64) for x in (dividend, jnp.maximum(divisor, 1)))
    return lax.div(*unsigned).astype(jnp.int64)
