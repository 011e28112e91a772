"""fill_sheet.py SHEET.csv FILE.jsonl: plays the labeller, by copying each row's true reward."""

import csv
import json
import sys
from pathlib import Path

sheet, source = map(Path, sys.argv[1:])
rewards = [json.loads(line)["reward"] for line in source.read_bytes().splitlines()]
with sheet.open(encoding="utf-8-sig", newline="") as file:
    rows = [row | {"label": rewards[int(row["row"])]} for row in csv.DictReader(file)]
with sheet.open("w", encoding="utf-8-sig", newline="") as file:
    writer = csv.DictWriter(file, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
print(f"{sheet}: filled in {len(rows)} labels")
