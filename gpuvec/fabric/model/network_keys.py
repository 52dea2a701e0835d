"""From a scenario's `topology` to its tiers, and the checks that span sections."""

from gpuvec.fabric.formats.topo_file import read_topo
from gpuvec.fabric.model import clos, keys
from gpuvec.fabric.model.topology import Network
from gpuvec.inputs.document import Document
from gpuvec.inputs.errors import InputError

_IN_A_FILE = {"leaves", "spines", "hosts_per_leaf", "pods", "cores"}


def read_topology(spec: keys.Topology, document: Document) -> clos.Tiers:
    where = f"{document.source}: topology"
    if spec.file is None:
        return clos.read_tiers(spec, None, where)
    if clash := sorted(spec.model_fields_set & _IN_A_FILE):
        raise InputError(
            f"{where}.{clash[0]}: 'file' gives this too; remove one of them, "
            'or replace the whole section, as in topology={"file": "x.topo"}'
        )
    return clos.read_tiers(spec, read_topo(document.file(spec.file)), where)


def check_fit(spec: keys.Fabric, network: Network, source: str) -> None:
    """Checks the keys that must suit the network."""
    chunk = spec.transport.chunk + spec.transport.header
    if (buffer := int(network.buffers.min(where=network.buffers > 0, initial=chunk))) < chunk:
        raise InputError(
            f"{source}: topology.buffer: {buffer} B is smaller than a chunk with its header "
            f"({chunk} B); raise the buffer or lower transport.chunk"
        )
    if (weights := spec.routing.weights) is None:
        return
    if len(weights) != (choices := network.graph.fanouts[1]):
        raise InputError(
            f"{source}: routing.weights: {len(weights)} weights for {choices} spines; "
            "give one per spine"
        )
    if not any(weights):
        raise InputError(f"{source}: routing.weights: all are 0; give a spine a positive weight")
