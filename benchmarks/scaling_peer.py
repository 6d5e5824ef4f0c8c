"""One rank of stock PyTorch's DDP or FSDP on gloo. benchmarks.scaling starts it under mpirun."""

import argparse
import json
import os
import time
from pathlib import Path

import torch
from torch import distributed, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

from benchmarks.shapes import SHAPES
from tests.reference.gpt2 import AdamWSettings, ClippedAdamW, Gpt2, Sizes


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", choices=SHAPES, required=True)
    parser.add_argument("--strategy", choices=["DDP", "FSDP"], required=True)
    parser.add_argument("--variant", required=True, help="such as bf16-eager")
    parser.add_argument("--steps", type=int, required=True)
    parser.add_argument("--metrics", type=Path, required=True, help="gets a line per step")
    return parser.parse_args()


def distribute(model: Gpt2, strategy: str, bf16: bool) -> nn.Module:
    if strategy == "DDP":
        return nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    # As in troupe, weights travel in the working precision and gradients in fp32.
    policy = MixedPrecisionPolicy(torch.bfloat16 if bf16 else None, torch.float32)
    mesh = init_device_mesh("cpu", (distributed.get_world_size(),))
    for module in (*model.blocks, model):
        fully_shard(module, mesh=mesh, mp_policy=policy)
    return model


def main() -> None:
    options = parse_arguments()
    rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
    distributed.init_process_group(
        "gloo",
        init_method=options.metrics.with_name("rendezvous").as_uri(),
        rank=rank,
        world_size=int(os.environ["OMPI_COMM_WORLD_SIZE"]),
    )
    torch.set_num_threads(1)
    torch.manual_seed(0)
    shape = SHAPES[options.shape]
    bf16 = options.variant.startswith("bf16")
    sizes = Sizes(
        shape.layers, shape.width, shape.heads, 4 * shape.width, shape.vocab, shape.context
    )
    model = Gpt2(sizes, padded_vocab=-(-shape.vocab // 64) * 64)
    wrapped = distribute(model, options.strategy, bf16)
    if options.variant.endswith("compiled"):
        for block in model.blocks:
            block.compile(dynamic=False)
    optimizer = ClippedAdamW(model, AdamWSettings(lr=1e-4))
    torch.manual_seed(rank)
    batches = torch.randint(shape.vocab, (options.steps, 2, shape.batch, shape.length))

    with (options.metrics if rank == 0 else Path(os.devnull)).open("w", buffering=1) as metrics:
        before = time.perf_counter()
        for tokens, targets in batches:
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                loss = wrapped(tokens, targets)
            loss.backward()
            optimizer.step()
            now = time.perf_counter()
            print(json.dumps({"loss": loss.item(), "step_ms": (now - before) * 1000}), file=metrics)
            before = now
    distributed.destroy_process_group()


if __name__ == "__main__":
    main()
