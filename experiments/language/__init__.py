"""Experiments with real language models: `./run language --help`."""
