"""Whatever is done to a file, reading it gives a result or a message that names the file.

GPUVEC_MUTATIONS=5000 tries that many of each, in place of a few.
"""

import json
import os
import random
import re
from copy import deepcopy

import pytest
from reader_samples import FABRIC, POOL, SAMPLES

from gpuvec import InputError
from gpuvec.fabric.model import keys as fabric_keys
from gpuvec.fabric.workloads import keys as workload_keys
from gpuvec.inputs.schema import Section
from gpuvec.pool.model import keys as pool_keys

SEEDS = range(int(os.environ.get("GPUVEC_MUTATIONS", 40)))
MARKS = [*",;|\t \"'#\n\r.:-+%=$[]{}()\\/*!e\0\ufeff\xa0\x0c\u2028²٣İ", "->", "..", "${", "\r\n"]
WORDS = [
    *("", "0", "-1", "-7", "1", "2", "1.000", "1,000", "0,5", "1e400", "1e-400", "1e18", "1E+99"),
    *("9" * 19, "9" * 30, "9" * 5000, "0." + "0" * 40 + "1", "4294967296", "nan", "inf", "N/A"),
    *("null", "true", "[]", "{}", "x" * 300, "25:61", "99:59:59", "31/02/2024", "01/02/03"),
    *("0001-01-01T00:00:00+23:00", "9999-12-31 23:59:59", "20240301", "1h", "1TiB", "100%"),
]
VALUES = [
    *(None, True, False, -1, 0, 1, 2, 3, 7, 1025, 2**31, 2**63, 10**30, -(10**30), 10**400),
    *(0.5, -0.0, 1e-320, 1e-9, 1e308, float("nan"), float("inf"), "", " ", "x", "0", "-1us", "1,5"),
    *(
        "1ns",
        "1us",
        "1s",
        "1h",
        "7300d",
        "1e99s",
        "1B",
        "1TiB",
        "10Mbps",
        "100Tbps",
        "\0",
        "\ud800",
    ),
    *("all", "hosts", "cores", "moe", "compute", "sequence", "poisson", "ecn", "spray", "pool"),
    *([], [[]], [0], [0, 0], [0, 1], [-1, 10**30], [None], [{}], {}, {"": {}}, {"type": []}),
    json.loads("[" * 400 + "]" * 400),
]


def mutated(text, rng):
    for _ in range(rng.choice((1, 1, 2, 4))):
        # Lines, words or letters, with what lies between them.
        parts = re.split(rng.choice(("(\n)", r"([^\w.]+)", r"([,|\n])", r"(\W)", "")), text)
        at, other = rng.randrange(len(parts)), rng.randrange(len(parts))
        match rng.randrange(9):
            case 0:
                del parts[at]
            case 1:
                del parts[at:]
            case 2:
                parts[at], parts[other] = parts[other], parts[at]
            case 3:
                parts[at] = parts[other] * rng.choice((1, 2, 1000 // (len(parts[other]) + 1)))
            case 4:
                parts.insert(at, rng.choice(MARKS))
            case 5:
                new = rng.choice(MARKS + WORDS[:20])
                parts = [new if part == parts[at] else part for part in parts]
            case _:
                parts[at] = rng.choice(WORDS)
        text = "".join(parts)
    data = bytearray(text.encode())
    if data and rng.random() < 0.03:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data)


def places(node):
    for key, value in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(value, dict | list) and value is not VALUES[-1]:
            yield from places(value)


def with_odd_values(content, sections, rng):
    content = deepcopy(content)
    for _ in range(rng.choice((1, 1, 2, 3))):
        node, key = rng.choice(everywhere := list(places(content)))
        odd = rng.choice(VALUES)
        odd = odd if odd is VALUES[-1] else deepcopy(odd)
        match rng.randrange(6):
            case 0:
                del node[key]
            case 1:
                other, name = rng.choice(everywhere)
                node[key] = json.loads(json.dumps(other[name]))
            case 2 if isinstance(node, dict):
                fitting = [keys for keys in sections if set(node) <= set(keys)]
                node[rng.choice(rng.choice(fitting or sections))] = odd
            case _:
                node[key] = odd
    return json.dumps(content).encode()


def is_read(sample, path, data):
    try:
        sample.read(path, data)
    except InputError as error:
        assert str(error).startswith(str(path.parent)), data
        assert len(str(error)) < 3000, data
        return False
    except Exception as error:
        error.add_note(f"The file: {data[:5000]!r}")
        raise
    return True


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file(name, tmp_path):
    sample = SAMPLES[name]
    assert is_read(sample, tmp_path / name, sample.text.encode())
    files = (mutated(sample.text, random.Random(f"{name} {seed}")) for seed in SEEDS)
    assert False in {is_read(sample, tmp_path / name, data) for data in files}


@pytest.mark.parametrize(
    ("name", "content", "modules"),
    [("fabric.json", FABRIC, (fabric_keys, workload_keys)), ("pool.json", POOL, (pool_keys,))],
    ids=["fabric", "pool"],
)
def test_odd_values_in_a_scenario(name, content, modules, tmp_path):
    classes = [own for module in modules for own in vars(module).values() if isinstance(own, type)]
    sections = [
        keys for own in classes if issubclass(own, Section) if (keys := [*own.model_fields])
    ]
    rngs = (random.Random(f"{name} {seed} {again}") for seed in SEEDS for again in range(5))
    files = (with_odd_values(content, sections, rng) for rng in rngs)
    assert {is_read(SAMPLES[name], tmp_path / name, data) for data in files} == {True, False}
