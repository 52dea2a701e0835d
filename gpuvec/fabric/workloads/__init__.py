"""A scenario's workloads, compiled to one table of flows. docs/workloads.md defines them."""

from typing import Any

from gpuvec.fabric.workloads.catalogue import read_workload
from gpuvec.fabric.workloads.jobs import Workload, plan_jobs
from gpuvec.fabric.workloads.site import Site
from gpuvec.fabric.workloads.traffic import Traffic, make_traffic
from gpuvec.inputs.document import Document
from gpuvec.runtime.devices import host_memory

__all__ = ["Traffic", "Workload", "compile_workloads", "read_workload"]


def compile_workloads(
    entries: list[dict[str, Any]], hosts: int, host_rate: int, document: Document
) -> Traffic:
    site = Site(document, "workloads", hosts, host_rate, host_memory())
    return make_traffic(*plan_jobs(entries, site))
