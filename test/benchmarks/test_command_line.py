"""Google Benchmark's flags, and the tables that are made from its JSON. No time is asserted."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

PROGRAM = Path(os.environ["PROGRAMS"]) / "toy_benchmarks"
RATIOS = Path(__file__).parents[2] / "benchmark" / "ratios.py"
QUICK = "--benchmark_min_time=0.001"


def ratios(*arguments):
    return subprocess.run([sys.executable, RATIOS, *arguments], capture_output=True, text=True)


def rows(done):
    lines = [line for line in done.stdout.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines[2:]]


class CommandLine(unittest.TestCase):
    def setUp(self):
        directory = tempfile.TemporaryDirectory()
        self.addCleanup(directory.cleanup)
        self.directory = Path(directory.name)

    def saved(self, file, *runs):
        marks = [
            {
                "run_name": f"{name}/manual_time",
                "run_type": "iteration",
                "label": "ours against plain",
                "best_ms:ours": ours,
                "best_ms:plain": plain,
            }
            for name, plain, ours in runs
        ]
        context = {"calibrant_threads": "2", "calibrant_isa": "avx2"}
        path = self.directory / file
        path.write_text(json.dumps({"context": context, "benchmarks": marks}))
        return path

    def test_jobs_are_listed_once(self):
        listed = ratios("run", PROGRAM, "--benchmark_list_tests").stdout.split()
        self.assertEqual(listed, ["sound/first/manual_time", "sound/second/manual_time"])

    def test_the_json_has_bytes_a_second(self):
        done = ratios("run", PROGRAM, QUICK, "--benchmark_format=json", "--benchmark_filter=first")
        (job,) = json.loads(done.stdout)["benchmarks"]
        self.assertAlmostEqual(job["bytes_per_second"] * job["real_time"] / 1e3, 40_000, places=3)

    def test_a_saved_run_gives_the_same_table(self):
        path = self.directory / "run.json"
        done = ratios("run", PROGRAM, QUICK, "--benchmark_repetitions=2", f"--benchmark_out={path}")
        self.assertEqual([row[1] for row in rows(done)], ["plain", "ours", "rival"] * 2)
        self.assertEqual(ratios("table", path).stdout, done.stdout)

    def test_a_csv_file_is_left_to_google_benchmark(self):
        path = self.directory / "run.csv"
        done = ratios(
            "run", PROGRAM, QUICK, f"--benchmark_out={path}", "--benchmark_out_format=csv"
        )
        self.assertEqual(done.returncode, 0)
        self.assertIn("sound/second", path.read_text())

    def test_the_table_takes_each_contender_at_its_best(self):
        done = ratios("table", self.saved("run.json", ("a/b", 2, 9), ("a/b", 4, 3)))
        self.assertEqual(
            rows(done), [["a/b", "plain", "2.00", "1.00"], ["", "ours", "3.00", "1.50"]]
        )

    def test_builds_are_compared_by_their_ratios(self):
        old = self.saved("old.json", ("a/b", 2, 8), ("a/gone", 1, 1))
        new = self.saved("new.json", ("a/b", 4, 12))
        self.assertEqual(
            rows(ratios("compare", old, new)),
            [
                ["a/b", "8.00", "12.00", "4.00", "3.00", "-25%"],
                ["a/gone", "1.00", "", "1.00", "", ""],
            ],
        )
        done = ratios("compare", PROGRAM, PROGRAM, QUICK, "--benchmark_filter=second")
        self.assertEqual([row[0] for row in rows(done)], ["sound/second"])

    def test_a_wrong_answer_fails_the_run_and_spares_the_later_jobs(self):
        done = ratios("run", PROGRAM, QUICK, "broken")
        self.assertEqual(done.returncode, 1)
        self.assertIn("broken/wrong failed: ours gives another answer", done.stderr)
        self.assertEqual(rows(done)[0][0], "broken/later")

    def test_mistakes_are_named(self):
        stale = self.saved("stale.json", ("a/b", 1, 1))
        for arguments, cause in [
            (("run", PROGRAM, "suond", f"--benchmark_out={stale}"), "suond is neither"),
            (("run", PROGRAM, "--benchmark_filter=absent"), "Failed to match"),
            (("table", RATIOS), "is not the JSON"),
            (("table", self.directory / "absent.json"), "No such file"),
            (("compare", stale, stale, "sound"), "both runs are saved files"),
            (("compare", PROGRAM, PROGRAM, f"--benchmark_out={stale}"), "cannot share"),
            (("compare", PROGRAM, stale, "--benchmark_list_tests"), "nothing to compare"),
        ]:
            done = ratios(*arguments)
            self.assertEqual((done.returncode, done.stdout), (1, ""))
            self.assertIn(cause, done.stderr)
