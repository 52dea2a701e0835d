"""Hosts from a list of nodes."""

from collections.abc import Sequence
from functools import partial

from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError, warn
from gpuvec.inputs.units import counted
from gpuvec.pool.formats.nodes.read import read_nodes
from gpuvec.pool.model.keys import HostGroup


def listed_hosts(groups: Sequence[HostGroup], document: Document) -> list[HostGroup]:
    """These groups, with each that names a file replaced by the groups of its nodes, in order."""
    listed = []
    for index, group in enumerate(groups):
        if not group.file:
            listed.append(group)
            continue
        for key in sorted({"count", "gpus"} & group.model_fields_set):
            raise InputError(
                f"{document.source}: hosts.{index}.{key}: the list in 'file' gives this; "
                "remove it, or put other hosts in a group of their own"
            )
        read = partial(read_nodes, document.file(group.file))
        nodes = document.once(f"hosts.{index}", group.file, read)
        untyped = sum(own.number for own in nodes if not own.type)
        if untyped and not group.type and any(own.type for own in nodes):
            warn(
                f"{document.file(group.file)}: unlike the others, {counted(untyped, 'node')} had "
                f"no type of GPU; fill it in, or give hosts.{index}.type"
            )
        for count, gpus, model in nodes:
            own = {"count": count, "gpus": gpus, "type": model or group.type, "file": None}
            listed.append(group.model_copy(update=own))
    return listed
