"""JSON as Python, pandas and Windows write it, damaged JSON, and the limits on a file."""

import contextlib
import gzip
import io
import json
import random
import subprocess
import zipfile

import pytest
from commands import COMMAND, as_lines

from calibrant._command.files import json_file, text

ROLLOUTS = [{"group": 1, "reward": 1}, {"group": 2, "reward": 5}, {"group": 1, "reward": 0}]
CLEAN = as_lines(ROLLOUTS)
IGNORED = {"note": 'NaN, "-Infinity"] \\', "more": {"reward": [[{"group": float("inf")}]]}}
LINE = b'{"group": 1, "reward": 1, "x": %s}\n'
SOUND = {
    "byte-order mark": "\ufeff" + CLEAN,
    "joined files with byte-order marks": "".join("\ufeff" + as_lines([each]) for each in ROLLOUTS),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "carriage returns alone": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n \t\n"),
    "no final newline": CLEAN.rstrip(),
    "array": json.dumps([line | IGNORED for line in ROLLOUTS]),
    "indented array": "\ufeff" + json.dumps(ROLLOUTS, indent=2).replace("\n", "\r\n"),
    "indented objects": "".join(json.dumps(line | IGNORED, indent=1) for line in ROLLOUTS),
    "an array in an object": json.dumps({"count": 3, "data": ROLLOUTS}, indent=1),
    "UTF-16": CLEAN.encode("utf-16"),
    "gzip, in two members": gzip.compress(CLEAN[:9].encode()) + gzip.compress(CLEAN[9:].encode()),
    "1.0 for an integer": CLEAN.replace('"group": 1,', '"group": 1.0,', 1),
    "booleans": CLEAN.replace(": 1}", ": true}").replace(": 0}", ": false}"),
    "unknown fields": as_lines([IGNORED | line for line in ROLLOUTS]),
    "half a surrogate pair": as_lines([line | {"text": "\ud83d"} for line in ROLLOUTS]),
}


@pytest.mark.parametrize("name", SOUND)
def test_these_read_like_a_clean_file(advantages, name):
    assert advantages("dr_grpo", SOUND[name]) == [0.5, 0, -0.5]


def test_a_piece_of_the_file_may_end_anywhere(monkeypatch):
    dice = random.Random(0)
    for size in range(3, 40):
        monkeypatch.setattr(text, "PIECE", size)
        texts = ["".join(dice.choices('\\\\""[]{},:é\n', k=dice.randrange(12))) for _ in range(20)]
        rows = [json.dumps({"x": [each, {each: 1}]}, ensure_ascii=False) for each in texts]
        for content, place in [
            ("\r\n".join(rows), "line 20"),
            ("[" + ",\r\n".join(rows) + "]\r\n", "line 20, rollout 20"),
        ]:
            pieces = text.pieces_of(io.BytesIO(content.encode("utf-8-sig")), 0)
            batches = list(json_file.json_batches(pieces))
            assert [each[0] for batch in batches for each in batch.values("x")] == texts
            assert list(batches[-1].places)[-1] == place


def test_long_integer_ids_stay_apart(advantages):
    for big in (2**53, 2**63, 2**80):
        lines = [{"group": big + i % 2, "reward": i} for i in range(4)]
        assert advantages("dr_grpo", lines) == [-1, -1, 1, 1]


def test_damaged_files_are_refused(advantages):
    for words, content in [
        ("holds no rollouts", "\n\n"),
        ("holds no rollouts", "[ ]"),
        ('line 3: not valid JSON after `{"group": 1, "reward": 0`', CLEAN[:-2]),
        ("line 2: not valid JSON", CLEAN.replace("\n", "\n# a comment\n")),
        ("line 1: not valid JSON", CLEAN.replace("\n", "")),
        ("line 1: not valid JSON", CLEAN.replace("\n", "\0")),
        (f'after `{"é" * 37}": `', f'{{"{"é" * 999}": }}'),
        ("line 4: is 7; expected a JSON object", CLEAN + "7"),
        ("the array never closes", json.dumps(ROLLOUTS)[:-1]),
        ("the array never closes", json.dumps(ROLLOUTS)[:-1] + "}"),
        ("line 1, rollout 4: not valid JSON", json.dumps(ROLLOUTS)[:-1] + ",]"),
        ("line 1, rollout 1: not valid JSON", "[," + json.dumps(ROLLOUTS)[1:]),
        ("there is more after the array", json.dumps(ROLLOUTS) + "\n[]"),
        ("is damaged or cut short", gzip.compress(CLEAN.encode())[:-5]),
        ("line 20002: is not utf-8", LINE % '"é"'.encode() * 20_001 + LINE % b'"\xe9"'),
        ("line 2, reward: is +inf", CLEAN.replace("5", "1e999")),
    ]:
        advantages.refuses(words, "grpo", content)


def test_ambiguous_files_are_refused(advantages):
    for words, line in [
        ("group: 1 is both a number and a string", '{"group": "1"}'),
        ("group: is 1.5; expected a string or an integer", '{"group": 1.5}'),
        ("group: is 9007199254740992.0; expected", '{"group": 9007199254740993.0}'),
        ("group: is nan", '{"group": NaN}'),
        ("group: is True", '{"group": true}'),
        ("group: is absent", '{"reward": 1}'),
        ("reward: appears twice", '{"group": 1, "reward": 1, "reward": 0}'),
    ]:
        advantages.refuses(f"line 5, {words}", "grpo", f"{CLEAN}\r\n{line}")


def test_nesting_and_fields_up_to_their_limits(advantages):
    def fields(count):
        return json.dumps({"group": 1, "reward": 1} | dict.fromkeys(range(count - 2), 0)) + "\n"

    assert advantages("grpo", LINE % (b"[" * 999 + b"]" * 999) * 2) == [0, 0]
    assert advantages("grpo", LINE % (b'"\\"' + b"[:" * 20_000 + b'"') * 2) == [0, 0]
    advantages.refuses("deeper than the limit of 1000", "grpo", LINE % (b"[" * 1000 + b"]" * 1000))
    assert advantages("grpo", fields(10_000) * 2) == [0, 0]
    advantages.refuses("more fields than the limit of 10000", "grpo", fields(10_001))


def test_the_limit_of_a_group_that_is_compared_in_pairs(advantages):
    words = "line 65537, group: has more rollouts than the limit of 65536"
    advantages.refuses(words, "trac", b'{"group":1}\n' * 65_537)


def capped(*words, start, repeated=b""):
    """What the command says of input that never ends, with 600 MiB of memory."""
    limit = ["bash", "-c", 'ulimit -d 614400 && OMP_NUM_THREADS=1 exec "$@"', "bash"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*limit, *COMMAND, *words, "-"], bufsize=0, **pipes) as running:
        with contextlib.suppress(BrokenPipeError):
            running.stdin.write(start)
            while repeated:
                running.stdin.write(repeated * ((1 << 20) // len(repeated)))
        printed, said = running.communicate()
    assert (running.returncode, printed) == (1, b"")
    return said.decode()


@pytest.mark.parametrize(
    ("words", "start", "repeated"),
    [
        ("line 2: is longer than the limit of 128 MiB", LINE % b"0" + b'{"x": "', b"a"),
        ("rollout 1: is longer than the limit of 128 MiB", b'[{"x": [', b"1.2345678,\n"),
        ("line 2: is longer than the limit of 16 MiB", b"group,reward\n", b","),
        ("line 2: is longer than the limit of 16 MiB", b"group,reward\n", b'"\n",' + b"ab," * 99),
        ("binary", b"", b"\0"),
        ("out of memory", b"", b'{"group": "%s"}\n' % (b"a" * 100_000)),
    ],
    ids=["line", "array", "CSV", "quoted lines", "zeros", "rollouts"],
)
def test_endless_input_is_refused(words, start, repeated):
    assert words in capped("--recipe", "grpo", start=start, repeated=repeated)


@pytest.mark.parametrize(
    ("member", "filler", "times"),
    [
        ("", b" ", 65),
        ("", b"\n", 3),
        ("samples/1_epoch_1.json", b" ", 65),
        ("[Content_Types].xml", b"<c/>", 2),
    ],
)
def test_a_file_that_expands_too_far_is_refused(advantages, member, filler, times):
    content, packed = LINE % b"0" + filler * (times << 20), io.BytesIO()
    if member:
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, content)
    words = "larger than the limit of 250 times its size"
    advantages.refuses(words, "grpo", packed.getvalue() or gzip.compress(content))


def test_a_huge_file_of_another_kind_is_not_read_as_state(tmp_path):
    with (other := tmp_path / "model.bin").open("wb") as sparse:
        sparse.truncate(2000 << 20)
    said = capped("--recipe", "rlpr", "--state", other, start=LINE % b"0")
    assert "not state saved by Calibrant" in said
