"""Speed and peak memory, each beside a peer that is measured in the same run, as Markdown.

Run it on an idle machine. hmmlearn and tomotopy come with the extra ``benchmarks``.
"""

import argparse
from importlib import import_module
from pathlib import Path

from measuring import apart

PARTS = {
    "start": "speed_photos",
    "demo": "speed_photos",
    "detection": "speed_photos",
    "learning": "speed_photos",
    "everyday": "speed_photos",
    "discovery": "speed_photos",
    "many_photos": "speed_photos",
    "handler": "speed_handler",
    "chains": "speed_chains",
    "hidden_markov": "speed_chains",
    "topics": "speed_tables",
    "steps": "speed_tables",
    "many_pairs": "speed_tables",
    "pair_jobs": "speed_tables",
    "cluster": "speed_cluster",
    "search": "speed_cluster",
    "gpu_photos": "speed_gpu",
    "gpu_chains": "speed_gpu",
    "gpu_pairs": "speed_gpu",
}
USUAL = [part for part, module in PARTS.items() if module != "speed_gpu"]


def run(part, data):
    getattr(import_module(PARTS[part]), part)(data)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds the sets that docs/speed.md names")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=USUAL)
    options = parser.parse_args()
    print(f"| Task | Seconds | Peer | Its seconds | Ratio | Peak GB |\n{'|---' * 6}|", flush=True)
    for part in options.only:
        apart(run, part, options.data)


if __name__ == "__main__":
    main()
