"""Times tkern's decode and row kernels in bf16, beside cuDNN, FlashAttention 2 and torch.compile."""

import argparse

from decode import compare_compressed, compare_decode, time_mla, time_top_k
from recurrent import compare_delta_rule, time_conv
from rows import compare_rows, time_cache
from timing import require_gpu

TABLES = {
    "decode": compare_decode,
    "compressed": compare_compressed,
    "mla": time_mla,
    "top-k": time_top_k,
    "rows": compare_rows,
    "cache": time_cache,
    "delta": compare_delta_rule,
    "conv": time_conv,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    chosen = parser.parse_args().tables
    require_gpu(parser)
    for name in chosen:
        TABLES[name]()


if __name__ == "__main__":
    main()
