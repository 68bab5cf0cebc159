"""Decodes over one long KV cache that is sharded across processes.

Each process attends to its own keys and shares only the result: one row and one log-sum-exp for each head,
however long the cache is. On one machine:

    python sharded_attention.py --processes 3

On several, start it through torchrun instead, without --processes.
"""

import argparse
import itertools
import os
import tempfile

import torch
import torch.distributed as dist

import tkern

HEADS, KV_HEADS, HEAD_DIM = 32, 8, 128
PAGE = 256


def sharded_attention(
    q: torch.Tensor,
    k: torch.Tensor,
    v: torch.Tensor,
    first_key: int,
    query_start: int,
    sinks: torch.Tensor | None = None,
) -> torch.Tensor:
    """Causal attention over the keys of all processes. This one's k and v start at position `first_key`."""
    # Parts stay in float32, so that the result is rounded once.
    part, lse = tkern.attention(
        q,
        k,
        v,
        causal=True,
        query_start=query_start - first_key,
        sinks=sinks if dist.get_rank() == 0 else None,
        return_lse=True,
        out=q.new_empty((*q.shape[:-1], v.shape[-1]), dtype=torch.float32),
    )
    message = torch.cat([part, lse.unsqueeze(-1)], dim=-1)
    messages = [torch.empty_like(message) for _ in range(dist.get_world_size())]
    dist.all_gather(messages, message)
    merged, _ = tkern.merge_attention([m[..., :-1] for m in messages], [m[..., -1] for m in messages])
    return merged.to(q.dtype)


def random_cache(begin: int, end: int) -> torch.Tensor:
    """K and V of positions [begin, end), stacked. Every process gets the same values for a position."""
    pages = [
        torch.randn(2, 1, KV_HEADS, PAGE, HEAD_DIM, generator=torch.Generator().manual_seed(page)).half()
        for page in range(begin // PAGE, end // PAGE + 1)
    ]
    return torch.cat(pages, dim=3)[:, :, :, begin % PAGE :][:, :, :, : end - begin]


def run(keys: int, queries: int) -> None:
    rank, processes = dist.get_rank(), dist.get_world_size()
    begin, end = list(itertools.pairwise(keys * i // processes for i in range(processes + 1)))[rank]
    torch.manual_seed(-1)
    q, sinks = torch.randn(1, HEADS, queries, HEAD_DIM), torch.randn(HEADS)
    k, v = random_cache(begin, end)
    out = sharded_attention(q, k, v, begin, keys - queries, sinks)
    if rank == 0:
        k, v = random_cache(0, keys)
        difference = (out - tkern.attention(q, k, v, causal=True, sinks=sinks)).abs().max().item()
        print(f"{keys} keys on {processes} processes; largest difference from one process: {difference:.1e}")
    dist.destroy_process_group()


def run_locally(rank: int, processes: int, folder: str, keys: int, queries: int) -> None:
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo" if os.uname().sysname == "Linux" else "lo0")
    torch.set_num_threads(max(1, torch.get_num_threads() // processes))
    dist.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=processes)
    run(keys, queries)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--processes", type=int, help="start this many on this machine")
    parser.add_argument("--keys", type=int, default=32768)
    parser.add_argument("--queries", type=int, default=1)
    arguments = parser.parse_args()
    if not 1 <= arguments.queries <= arguments.keys:
        parser.error("--queries must be from 1 to --keys")
    if arguments.processes is None and "RANK" in os.environ:
        dist.init_process_group("gloo")
        run(arguments.keys, arguments.queries)
    elif arguments.processes is None or arguments.processes < 1:
        parser.error("give a positive --processes, or start it through torchrun")
    else:
        with tempfile.TemporaryDirectory() as folder:
            settings = (arguments.processes, folder, arguments.keys, arguments.queries)
            torch.multiprocessing.spawn(run_locally, settings, nprocs=arguments.processes)


if __name__ == "__main__":
    main()
