"""One seed of a scenario as htsim's files, with a warning for all that does not carry over."""

import json
import warnings
from pathlib import Path

import numpy as np

from gpuvec.fabric.formats.export_cm import cm_caveats, make_matrix, write_cm
from gpuvec.fabric.formats.export_command import command_caveats, htsim_command
from gpuvec.fabric.formats.export_topo import topo_caveats, topo_text
from gpuvec.fabric.model.scenario import Scenario
from gpuvec.inputs.errors import InputWarning
from gpuvec.inputs.files import check_output_file, write_whole


def export_files(scenario: Scenario, seed: int, folder: Path, start_unit: str) -> str:
    """Write NAME.topo and NAME.cm, and return the command that runs them."""
    document = scenario.document
    topo, cm = (folder / f"{scenario.name}{suffix}" for suffix in (".topo", ".cm"))
    for path in (topo, cm):
        check_output_file(path, path.suffix, document.inputs)
    scenario = scenario.for_seed(seed)
    network, matrix = topo_text(scenario.network, document.source), make_matrix(scenario, seed)
    caveats = [
        *topo_caveats(scenario.network),
        *command_caveats(scenario),
        *cm_caveats(scenario, matrix),
    ]
    if start_unit != "ps" and np.any(matrix.start_ns[matrix.trigger == 0]):
        caveats.append(("--start-unit", "the command is csg-htsim's, which reads a start as ps"))

    # As JSON, a user's text cannot end the comment's line. csg-htsim allows comments only on top.
    notes = [f"From gpuvec: {json.dumps(scenario.name)}, seed {seed}"]
    notes += [f"Warning: {key}: {caveat}" for key, caveat in caveats]
    heading = "".join(f"# {note}\n" for note in notes)
    # Nested, so that a failure in writing the long file leaves the old pair as it was.
    with write_whole(topo) as topo_file, write_whole(cm) as cm_file:
        topo_file.write(heading + network)
        topo_file.flush()
        cm_file.write(f"{heading}# Starts are in {start_unit}. Id 1 is gpuvec's flow 0.\n")
        write_cm(matrix, start_unit, cm_file)
    for key, caveat in caveats:
        warnings.warn(f"{document.source}: {key}: {caveat}", InputWarning, stacklevel=2)
    return htsim_command(scenario, seed, topo, cm)
