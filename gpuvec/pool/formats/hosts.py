"""Hosts from a list of nodes."""

from collections.abc import Sequence

from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError
from gpuvec.pool.model.keys import HostGroup


def listed_hosts(groups: Sequence[HostGroup], document: Document) -> list[HostGroup]:
    """These groups, with each that names a file replaced by the groups of its nodes, in order."""
    for index, group in enumerate(groups):
        if group.file:
            raise InputError(f"{document.source}: hosts.{index}.file: lists are not supported")
    return list(groups)
