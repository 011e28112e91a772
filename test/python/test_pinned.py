"""Each release's Python consumer and signatures, against today's package."""

import json
import runpy
from pathlib import Path

import pytest

PINNED = Path(__file__).parents[1] / "pinned"
RELEASES = sorted(path.parent.name for path in PINNED.glob("*/consumer.py"))


def accepts_all_calls_of(old, new):
    old, new = (each.replace("*args,", "args=(), *,") for each in (old, new))
    old_places, _, old_names = (part.split(", ") for part in f", {old},".partition(" *,"))
    new_places, _, new_names = (part.split(", ") for part in f", {new},".partition(" *,"))
    old_places, old_names, new_places, new_names = (
        [each.strip(" ,") for each in part if each.strip(" ,")]
        for part in (old_places, old_names, new_places, new_names)
    )
    before, now = {*old_places, *old_names}, {*new_places, *new_names}
    in_order = new_places[: len(old_places)] == old_places
    return in_order and before <= now and all("=" in each for each in now - before)


def test_the_comparison_of_signatures():
    for new in ("a, b=1, *, c=2", "a, b=1, c=2", "a, b=1, d=0, *, e=0, c=2"):
        assert accepts_all_calls_of("a, b=1, *, c=2", new)
    assert accepts_all_calls_of("*args, b=1, **kwargs", "*args, b=1, c=2, **kwargs")
    for new in (
        "a, b=2, *, c=2",
        "a, *, b=1, c=2",
        "a, b=1",
        "a, b=1, *, c=2, d",
        "x, b=1, *, c=2",
    ):
        assert not accepts_all_calls_of("a, b=1, *, c=2", new)


@pytest.mark.parametrize("release", RELEASES)
def test_signatures(release):
    today = runpy.run_path(PINNED / "signatures.py")["signatures"]()
    for name, old in json.loads((PINNED / release / "signatures.json").read_text()).items():
        assert accepts_all_calls_of(old, today[name]), name


@pytest.mark.parametrize("release", RELEASES)
def test_consumer(release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(PINNED / release / "consumer.py"), run_name="__main__")
