"""Reads htsim's two-tier `.topo` files."""

import re
from decimal import Decimal
from pathlib import Path

from gpuvec.core.errors import InputError, quote, suggest
from gpuvec.core.files import read_words
from gpuvec.fabric.clos import Clos
from gpuvec.fabric.schema import MAX_PORTS
from gpuvec.fabric.topology import Network

FILE_LIMIT = 2**20
_SPEED = "downlink_speed_gbps"
_HEADER = {"nodes": (1, MAX_PORTS**2), "tiers": (1, 3), "podsize": (1, MAX_PORTS**2)}
_TIER: dict[str, tuple[Decimal | int, int]] = {
    _SPEED: (Decimal("0.01"), 100_000),
    "radix_down": (1, MAX_PORTS),
    "radix_up": (1, MAX_PORTS),
    "downlink_latency_ns": (1, 10**8),
    "switch_latency_ns": (0, 10**8),
    "oversubscribed": (1, MAX_PORTS),
    "bundle": (1, MAX_PORTS),
    "queue_up": (1, 2**40),
    "queue_down": (1, 2**40),
}
_RANGES = {**_HEADER, "tier": (0, 1), **_TIER}

# By (tier, key), with no tier for the header. The speed is in bits per second.
_Settings = dict[tuple[int | None, str], int]


def read_topo(path: Path, buffer: int) -> Network:
    """The network in `path`, with `buffer` bytes at the ports whose queue it does not size."""
    settings = _read_settings(path)

    def get(tier: int | None, key: str, default: int | None = None) -> int:
        value = settings.get((tier, key), default)
        if value is None:
            where = "the top of the file" if tier is None else f"'Tier {tier}'"
            raise InputError(f"{path}: '{key}' is missing; add it to {where}")
        return value

    def require(holds: bool, problem: str) -> None:
        if not holds:
            raise InputError(f"{path}: {problem}; make them agree")

    nodes, down, up = get(None, "nodes"), get(0, "radix_down"), get(0, "radix_up")
    leaves, bundle = nodes // down, get(1, "bundle", 1)
    require(get(None, "podsize", nodes) == nodes, "two tiers are one pod, but Podsize is not Nodes")
    require(nodes % down == 0, f"Nodes {nodes} is no multiple of tier 0's Radix_Down {down}")
    require(get(0, "bundle", 1) == 1, "a host has one link, but tier 0's Bundle is not 1")
    require(up % bundle == 0, f"Radix_Up {up} is no multiple of Bundle {bundle}")
    require(
        get(1, "radix_down") == leaves * bundle,
        f"tier 1's Radix_Down is {get(1, 'radix_down')}, but a spine has {leaves * bundle} links",
    )
    ratio = down * get(0, _SPEED) / (up * get(1, _SPEED))
    require(
        abs(get(0, "oversubscribed", round(ratio)) - ratio) < 1,
        f"tier 0's radices and speeds give {ratio:g}:1, which is not what Oversubscribed says",
    )
    return Network(
        clos=Clos(leaves=leaves, spines=up, hosts_per_leaf=down),
        host_rate=get(0, _SPEED),
        spine_rates=(get(1, _SPEED),) * up,
        host_delay_ns=get(0, "downlink_latency_ns"),
        uplink_delay_ns=get(1, "downlink_latency_ns"),
        leaf_delay_ns=get(0, "switch_latency_ns", 0),
        spine_delay_ns=get(1, "switch_latency_ns", 0),
        leaf_down_buffer=get(0, "queue_down", buffer),
        leaf_up_buffer=get(0, "queue_up", buffer),
        spine_buffer=get(1, "queue_down", buffer),
    )


def _read_settings(path: Path) -> _Settings:
    settings: _Settings = {}
    tier = None
    for line, (key, *values) in read_words(path, FILE_LIMIT):
        try:
            value = _value(key, values)
            place = (None if key in _HEADER else tier, key)
            if key == "tier":
                tier = value
            elif key == "tiers" and value != 2:
                raise ValueError(f"{value} tiers are not supported; use a two-tier topology")
            elif key in _TIER and tier is None:
                raise ValueError(f"'{key}' belongs to a tier; put it below a 'Tier' line")
            elif tier == 1 and key in ("radix_up", "queue_up"):
                raise ValueError(f"the spines have no links upwards; remove '{key}'")
            elif place in settings:
                raise ValueError(f"'{key}' is given twice; keep one")
            else:
                settings[place] = value
        except ValueError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return settings


def _value(key: str, values: list[str]) -> int:
    if key not in _RANGES:
        raise ValueError(f"unknown key {quote(key)}; {suggest(key, _RANGES)}")
    low, high = _RANGES[key]
    text = " ".join(values)
    # Only a speed has decimals, so 1.000 cannot pass for a latency of one nanosecond.
    form = r"\d{1,20}(\.\d{1,9})?" if key == _SPEED else r"\d{1,20}"
    if not re.fullmatch(form, text) or not low <= Decimal(text) <= high:
        raise ValueError(f"'{key}' is {quote(text)}; give one plain number from {low} to {high}")
    return round(Decimal(text) * (10**9 if key == _SPEED else 1))
