"""Measures a GPU's joules for steps of small transformers (docs/energy-simulation.md).

It needs a GPU with 80 GB, PyTorch and Hugging Face's transformers. The weights are random.
"""

import argparse
import csv
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from gpuvec.energy import measure

WARMUP_SECONDS, SECONDS = 1.0, 2.5
HEAD, VOCABULARY = 128, 32_000


class Shape(NamedTuple):
    layers: int
    hidden: int
    kv_heads: int
    ffn: int
    sequence: int
    batch: int


SHAPES = (
    Shape(8, 1024, 8, 2816, 512, 4),
    Shape(8, 1024, 8, 2816, 2048, 16),
    Shape(8, 2048, 16, 5632, 2048, 8),
    Shape(4, 4096, 8, 14336, 8192, 2),  # layers of Llama 3's 8B
    Shape(2, 8192, 8, 28672, 8192, 1),  # and of its 70B
)


def works(torch: Any, shape: Shape, device: str) -> Iterator[tuple[str, Callable[[], None]]]:
    """A forward pass, and a step of AdamW. All is in BF16, with flash attention."""
    from transformers import AutoModelForCausalLM, LlamaConfig

    config = LlamaConfig(
        num_hidden_layers=shape.layers,
        hidden_size=shape.hidden,
        num_attention_heads=shape.hidden // HEAD,
        num_key_value_heads=shape.kv_heads,
        intermediate_size=shape.ffn,
        max_position_embeddings=shape.sequence,
        vocab_size=VOCABULARY,
        use_cache=False,
    )
    with torch.device(device):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
        tokens = torch.randint(VOCABULARY, (shape.batch, shape.sequence))
    # So slow that the weights stay random, and do not learn the one batch.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-8, fused=True)

    def forward() -> None:
        with torch.no_grad():
            model(tokens)

    def train() -> None:
        model(tokens, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    yield "forward", forward
    yield "training", train


def measured(work: Callable[[], None], wait: Callable[[], None]) -> dict[str, Any]:
    def repeat(seconds: float) -> int:
        began, count = time.monotonic(), 0
        while time.monotonic() - began < seconds:
            work()
            wait()
            count += 1
        return count

    repeat(WARMUP_SECONDS)
    with measure() as energy:
        count = repeat(SECONDS)
    return {
        "gpu": energy.gpus[0].name,
        "seconds": f"{energy.seconds / count:.6g}",
        "joules": f"{energy.joules / count:.6g}",
        "sm_mhz": round(energy.trace["sm_mhz"].mean()),
        "flags": "; ".join(energy.flags),
    }


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    import torch

    columns = ["work", *Shape._fields, "gpu", "seconds", "joules", "sm_mhz", "flags"]
    table = csv.DictWriter(sys.stdout, columns, lineterminator="\n")
    table.writeheader()
    for shape in SHAPES:
        for name, work in works(torch, shape, "cuda"):
            table.writerow(
                {"work": name} | shape._asdict() | measured(work, torch.cuda.synchronize)
            )
    # One thread that polls a clock, as a communication kernel polls a flag.
    spin = partial(torch.cuda._sleep, 100_000_000)
    table.writerow({"work": "spinning"} | measured(spin, torch.cuda.synchronize))


if __name__ == "__main__":
    main()
