"""Reads htsim's `.topo` files, of two tiers or three."""

import re
from decimal import Decimal
from pathlib import Path

from gpuvec.fabric.model.clos import UNSIZED, Tier, Tiers
from gpuvec.fabric.model.keys import MAX_PORTS
from gpuvec.inputs.errors import InputError, blaming, quote, suggest
from gpuvec.inputs.files import read_text, split_lines, split_words

FILE_LIMIT = 2**20
_SPEED = "downlink_speed_gbps"
_HEADER = {"nodes": (1, MAX_PORTS**2), "tiers": (2, 3), "podsize": (1, MAX_PORTS**2)}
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
_RANGES = {**_HEADER, "tier": (0, 2), **_TIER}


class _Settings:
    """By (tier, key), with no tier for the header. The speed is in bits per second."""

    def __init__(self, path: Path) -> None:
        self.path, tier = path, None
        self.values: dict[tuple[int | None, str], int] = {}
        self.lines: dict[tuple[int | None, str], int] = {}
        lines = split_lines(read_text(path, FILE_LIMIT).lower())
        for line, (key, *words) in split_words(lines, "#"):
            with blaming(f"{path}, line {line}"):
                value, place = _value(key, words), (None if key in _HEADER else tier, key)
                if key == "tier":
                    tier = value
                elif key in _TIER and tier is None:
                    raise ValueError(f"'{key}' belongs to a tier; put it below a 'Tier' line")
                elif place in self.values:
                    raise ValueError(f"'{key}' is given twice; keep one")
                else:
                    self.values[place], self.lines[place] = value, line

    def get(self, tier: int | None, key: str, default: int | None = None) -> int:
        value = self.values.get((tier, key), default)
        if value is None:
            where = "the top of the file" if tier is None else f"'Tier {tier}'"
            raise InputError(f"{self.path}: '{key}' is missing; add it to {where}")
        return value

    def require(self, holds: bool, problem: str, remedy: str = "make them agree") -> None:
        if not holds:
            raise InputError(f"{self.path}: {problem}; {remedy}")


def read_topo(path: Path) -> Tiers:
    settings = _Settings(path)
    get, tiers = settings.get, _count_tiers(settings)
    ports = _count_ports(settings, tiers)
    for tier in range(tiers - 1):
        below = get(tier, "radix_down") * get(tier, _SPEED)
        ratio = below / (get(tier, "radix_up") * get(tier + 1, _SPEED))
        settings.require(
            abs(get(tier, "oversubscribed", round(ratio)) - ratio) < 1,
            f"tier {tier}'s radices and speeds give {ratio:g}:1, "
            "which is not what Oversubscribed says",
        )
    return tuple(
        Tier(
            *ports[tier],
            rates=(get(tier, _SPEED),),
            link_delay_ns=get(tier, "downlink_latency_ns"),
            switch_delay_ns=get(tier, "switch_latency_ns", 0),
            buffer_down=get(tier, "queue_down", UNSIZED),
            buffer_up=get(tier, "queue_up", UNSIZED),
        )
        for tier in range(tiers)
    )


def _count_tiers(settings: _Settings) -> int:
    tiers = settings.get(None, "tiers", 2)
    for (tier, key), line in settings.lines.items():
        if tier is not None and tier >= tiers:
            problem = f"'{key}' is in 'Tier {tier}' of two tiers; write 'Tiers 3', or remove it"
        elif tier == tiers - 1 and key.endswith("_up"):
            problem = f"the top tier has no links upwards; remove '{key}'"
            problem += ", or write 'Tiers 3'" * (tiers == 2)
        else:
            continue
        raise InputError(f"{settings.path}, line {line}: {problem}")
    return tiers


def _count_ports(settings: _Settings, tiers: int) -> list[tuple[int, int]]:
    """[tier] Ports down and up. Each link of a bundle gets a switch of its own at its top."""
    get, require = settings.get, settings.require
    nodes, down = get(None, "nodes"), get(0, "radix_down")
    pod = get(None, "podsize", nodes if tiers == 2 else None)
    require(tiers == 3 or pod == nodes, "two tiers are one pod, but Podsize is not Nodes")
    require(nodes % down == 0, f"Nodes {nodes} is no multiple of tier 0's Radix_Down {down}")
    require(nodes % pod == 0, f"Nodes {nodes} is no multiple of Podsize {pod}")
    require(pod % down == 0, f"Podsize {pod} is no multiple of tier 0's Radix_Down {down}")
    require(get(0, "bundle", 1) == 1, "a host has one link, but tier 0's Bundle is not 1")
    _check_links_down(settings, 1, "spine", pod // down, "Podsize / tier 0's Radix_Down")
    if tiers == 2:
        return [(down, get(0, "radix_up")), (pod // down, 0)]
    _check_links_down(settings, 2, "core", nodes // pod, "Nodes / Podsize")
    up, parts = get(1, "radix_up"), get(1, "bundle", 1)
    require(
        up % parts == 0,
        f"tier 1's Bundle makes {parts} spines of each, which cannot share its Radix_Up {up}",
        "make Radix_Up a multiple of that Bundle",
    )
    return [(down, get(0, "radix_up")), (pod // down, up // parts), (nodes // pod, 0)]


def _check_links_down(settings: _Settings, tier: int, kind: str, bundles: int, why: str) -> None:
    up, down = settings.get(tier - 1, "radix_up"), settings.get(tier, "radix_down")
    bundle = settings.get(tier, "bundle", 1)
    settings.require(
        up % bundle == 0,
        f"tier {tier - 1}'s Radix_Up {up} is no multiple of tier {tier}'s Bundle {bundle}",
    )
    settings.require(
        down == bundles * bundle,
        f"tier {tier}'s Radix_Down is {down}, but a {kind} has {bundles * bundle} links down "
        f"({why}, times its Bundle of {bundle})",
    )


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
