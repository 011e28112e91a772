"""Runs what experiments/results lacks, and remakes the tables and plots of docs/experiments.md."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

from . import plots
from .reasoning.networks import Networks, OtherNetworkError
from .studies import studies
from .sweep import DamagedError, MissingError, Sweep
from .tables import filled

ROOT = Path(__file__).parents[2]


def main(arguments: list[str] | None = None) -> None:
    networks = Networks(ROOT / "build" / "experiments")
    known = studies(networks)
    parser = argparse.ArgumentParser("./run experiments", description=__doc__)
    parser.add_argument(
        "studies", nargs="*", metavar="STUDY", help=f"of {', '.join(known)}; by default all"
    )
    parser.add_argument(
        "--results",
        type=Path,
        default=ROOT / "experiments" / "results",
        help="the folder of runs; an empty one trains everything again",
    )
    parser.add_argument(
        "--docs", type=Path, default=ROOT / "docs", help="the folder that holds experiments.md"
    )
    parser.add_argument(
        "--no-training",
        action="store_true",
        help="name the methods that lack runs, and leave them out",
    )
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.studies if name not in known]:
        parser.error(f"no study is called {unknown[0]}; choose from {', '.join(known)}")
    if not (page := options.docs / "experiments.md").is_file():
        parser.error(f"{page} does not exist")
    if options.results.is_file():
        parser.error(f"{options.results} is a file, and --results takes a folder")
    if options.no_training and not any(options.results.glob("*/*.jsonl")):
        parser.error(f"{options.results} holds no runs to make the tables from")

    torch.set_num_threads(1)
    known = studies(replace(networks, results=options.results))
    sweep = Sweep(options.results, may_train=not options.no_training)
    for name in options.studies or known:
        try:
            tables = {place: table(sweep) for place, table in known[name].tables.items()}
            page.write_text(filled(page.read_text("utf-8"), tables), "utf-8")
        except (DamagedError, MissingError, OtherNetworkError) as fault:
            parser.exit(1, f"{fault}\n")
        for place, plot in known[name].plots.items():
            plots.save(plot(sweep), options.docs / "curves" / f"{place}.svg")
        print(f"{name} is written to {page}")
    if sweep.left_out:
        print(f"These lack runs, and are left out: {', '.join(sorted(sweep.left_out))}")


if __name__ == "__main__":
    main()
