"""Counts the instructions that a GPU takes for a bfloat16 logit, in nvcc's code for sm_90.

usage: logit_instructions.py [CUOBJDUMP]

It needs no GPU. A count is of the shortest way round a kernel's loop that makes all of its wide
loads and stores: with no softcap, and with one on every side. Thresholds are in both.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

PAIRS = "slice_pairs<bfloat16, bfloat16, {}>"
KERNELS = {
    "Softmax": "summarize_slice<bfloat16, index_t, unsigned char, float>",
    "Its gradient": "differentiate_slice<bfloat16>",
    "KL": f"compare_slice<{PAIRS.format('kl_buckets')}>",
    "KL's gradient": f"differentiate_pair<{PAIRS.format('kl_buckets')}, bfloat16, float>",
    "JSD": f"compare_slice<{PAIRS.format('jsd_buckets<float>')}>",
    "JSD's gradient": f"differentiate_pair<{PAIRS.format('jsd_buckets<float>')}, bfloat16, float>",
}
SOURCE = """#include <calibrant/backend/cuda.cuh>
#include <calibrant/divergence.hpp>
using namespace calibrant;
using namespace detail;
"""


def compiled(cuobjdump: str) -> dict[str, list[str]]:
    """Each kernel's instructions, which are 16 bytes apart."""
    kernels = "".join(
        f'extern "C" __global__ void __launch_bounds__(block_threads, 1) kernel_{number}'
        f"(const __grid_constant__ {kernel} run)"
        f"{{ run(warp_team<device_warp>{{}}, blockIdx.x); }}\n"
        for number, kernel in enumerate(KERNELS.values())
    )
    with tempfile.TemporaryDirectory() as directory:
        source, cubin = Path(directory, "kernels.cu"), Path(directory, "kernels.cubin")
        source.write_text(SOURCE + kernels)
        flags = ["-std=c++20", "-arch=sm_90", "-cubin", f"-I{Path(__file__).parents[2]}/include"]
        subprocess.run(["nvcc", *flags, source, "-o", cubin], check=True)
        code = subprocess.check_output([cuobjdump, "-sass", cubin], text=True)
    listings = {each.split()[0]: each for each in code.split("Function : ")[1:]}
    return {
        name: re.findall(r"/\*[0-9a-f]{4,}\*/\s+(.*?);", listings[f"kernel_{number}"])
        for number, name in enumerate(KERNELS)
    }


def counts(code: list[str]) -> list[float]:
    """The instructions for a logit with the fewest reciprocals, which a cap takes, and the most."""
    jumps = {
        at: int(found[1], 16) // 16
        for at, line in enumerate(code)
        if (found := re.search(r"BRA.*0x([0-9a-f]+)", line))
    }
    loads = [at for at, line in enumerate(code) if re.search(r"LDG\S*\.128", line)]
    loops = [(to, at) for at, to in jumps.items() if to <= loads[0] and loads[-1] < at]
    first, last = min(loops, key=lambda loop: loop[1] - loop[0])
    # The fewest steps to each place, by the wide accesses and the reciprocals on the way.
    ways: list[dict[tuple[int, int], int]] = [{} for _ in code]
    ways[first][0, 0] = 1
    for at in range(first, last):
        onward = [] if code[at].startswith("BRA 0x") else [at + 1]
        wide = bool(re.search(r"(LDG|STG)\S*\.128", code[at]))
        for to in [*onward, *([jumps[at]] if at in jumps else [])]:
            for (accesses, reciprocals), steps in list(ways[at].items()):
                key = accesses + wide, reciprocals + ("MUFU.RCP" in code[at])
                ways[to][key] = min(ways[to].get(key, len(code)), steps + 1)
    whole = sorted(key for key in ways[last] if key[0] == max(ways[last])[0])
    return [ways[last][key] / (8 * len(loads)) for key in (whole[0], whole[-1])]


def main(cuobjdump: str = "cuobjdump") -> None:
    print("| Kernel | Instructions for a logit | With a softcap |\n|---|--:|--:|")
    for name, code in compiled(cuobjdump).items():
        print("| {} | {:.1f} | {:.1f} |".format(name, *counts(code)))


if __name__ == "__main__":
    main(*sys.argv[1:])
