"""`pin.py RELEASE` keeps the examples of today's manual as that release's."""

import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "manual"))

from snippets import PINNED, snippets

if __name__ == "__main__":
    (release,) = sys.argv[1:]
    parts = [f"# The examples of the manual of release {release}\n"]
    for each in snippets():
        if each.language != "math":
            code = re.sub(r"\n{4,}", "\n\n", each.code)
            parts.append(f"## {each}\n\n```{each.language}\n{code}```\n")
    (PINNED / release).mkdir(exist_ok=True)
    with (PINNED / release / "examples.md").open("x", encoding="utf-8") as file:
        file.write("\n".join(parts))
