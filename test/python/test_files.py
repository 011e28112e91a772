"""`calibrant advantages`, on files as other tools and spreadsheets write them."""

import gzip
import json
import lzma
import re
import subprocess
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest
from commands import COMMAND, run, write_lines

from calibrant import __version__

REWARDS, CENTRED = [1.0, 0.25, 0.0, 0.75], [0.5, -0.25, -0.5, 0.25]
CHAT = [[{"role": "user", "content": text}] for text in ("Two\nlines", "7")]


@pytest.fixture
def centred(capfd):
    return lambda *words: run(capfd, "advantages", "--recipe", "dr_grpo", *words)


def rows(make):
    """Two groups whose rows take turns."""
    return [make(k % 2, k // 2, reward) for k, reward in enumerate(REWARDS)]


def test_the_command_fails_in_one_printable_line():
    done = subprocess.run(
        [*COMMAND, "--recipe", "grpo", "-"],
        input="\x1b[2Jx,\x9b\u202ey\n1,2\n".encode(),
        capture_output=True,
        check=False,
    )
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (1, b"", 1)
    assert b"the fields are \\x1b[2jx, \\x9b\\u202ey" in done.stderr


WRITERS = {
    "verl writes: group is step and input; reward is score": lambda g, _, r: {
        "input": "same",
        "output": "",
        "score": r,
        "step": g,
        "acc": True,
    },
    "group is uid, without its last two": lambda g, k, r: {
        "input": "same",
        "output": "",
        "score": r,
        "step": 1,
        "uid": f"a_{g}_{k}_0",
    },
    "TRL writes: group is step and prompt; reward is a + b": lambda g, k, r: {
        "step": 1,
        "prompt": CHAT[g],
        "completion": "4",
        "a": r - g * k,
        "b": k if g else None,
        "advantage": r - 0.5,
        "note": "x",
    },
    "verifiers writes: group is example_id": lambda g, _, r: {
        "example_id": g,
        "reward": r,
        "turns": 3,
        "error": None,
    },
    "verifiers writes: group is id": lambda g, _, r: {
        "id": g,
        "prompt": "",
        "completion": "",
        "reward": r,
    },
    "NeMo Gym writes: group is _ng_task_index": lambda g, k, r: {
        "_ng_task_index": g,
        "_ng_rollout_index": k,
        "reward": r,
    },
    "tau-bench writes: group is task_id": lambda g, k, r: {
        "task_id": g,
        "trial": k,
        "reward": r,
        "info": {"reward_info": None},
    },
    "group is instruction; reward is preference - 1": lambda g, _, r: {
        "instruction": f"q{g}",
        "preference": 1 + r,
    },
}


@pytest.mark.parametrize("kind", ["jsonl", "json", "csv", "parquet", "xlsx"])
@pytest.mark.parametrize("summary", WRITERS)
def test_each_writer_in_each_kind_of_file(tmp_path, centred, summary, kind):
    path, given = tmp_path / f"file.{kind}", rows(WRITERS[summary])
    if kind == "jsonl":
        write_lines(path, given)
    elif kind == "json":
        path.write_text(json.dumps(given, indent=2))
    else:
        getattr(pd.DataFrame(given), f"to_{kind}".replace("xlsx", "excel"))(path)
    printed = centred(path)
    assert printed.field() == CENTRED
    assert summary in printed.err


@pytest.mark.parametrize(
    ("sound", "failed"),
    [
        ({"_ng_task_index": 0}, {"mask_sample": True}),
        ({"_ng_task_index": 0}, {"instance_config": {"mask_sample": True}}),
        ({"example_id": 0, "error": None}, {"error": {"a": 1}}),
        ({"task_id": 0, "trial": 0, "info": {}}, {"info": {"error": "x"}}),
    ],
)
def test_the_reward_of_a_run_that_failed_is_missing(advantages, sound, failed):
    lines = [sound | {"reward": 1}, sound | {"reward": 0.5}, sound | failed | {"reward": 0}]
    printed = advantages.printed("dr_grpo", lines)
    assert printed.field() == [0.25, -0.25, 0]
    assert "1 row with" in printed.err


def test_a_sum_is_missing_where_a_term_is_unless_that_does_not_apply(advantages):
    terms = [(1, 1), (1, None), (0, 1), (1, None), (0, None)]
    lines = [
        {"step": 1, "prompt": "pq"[k // 3], "completion": "", "a": a, "b": b}
        for k, (a, b) in enumerate(terms)
    ]
    for chosen in ([], ["--field=reward=a+b"]):
        assert advantages("dr_grpo", lines, *chosen) == [0.5, 0, -0.5, 0.5, -0.5]
    own = [line | {"group": line["prompt"]} for line in lines]
    assert advantages("dr_grpo", own, "--field=reward=a+b") == [0.5, 0, -0.5, 0, 0]


def test_the_rows_of_a_verl_episode_count_once(tmp_path, centred):
    given = [
        {"input": "", "output": "", "score": score, "uid": uid}
        for uid, score in [("u_0_0", 1), ("u_0_1", 1), ("u_0_2", 1), ("u_1_0", 0)]
    ]
    assert centred(write_lines(tmp_path / "a.jsonl", given)).field() == [0.5, 0.5, 0.5, -0.5]


def test_a_folder_of_steps_is_one_input_in_their_order(tmp_path, centred):
    for step, scores in [(10, [3, 0]), (2, [1, 0])]:
        write_lines(
            tmp_path / f"{step}.jsonl",
            [{"input": "", "output": "", "score": each, "step": step} for each in scores],
        )
    (tmp_path / "notes.txt").touch()
    printed = centred(tmp_path)
    assert printed.field() == [0.5, -0.5, 1.5, -1.5]
    assert "notes.txt" in printed.err
    with pytest.raises(ValueError, match=r"2\.jsonl is given twice"):
        centred(tmp_path, tmp_path / "2.jsonl")
    write_lines(tmp_path / "11.jsonl", [{"group": 0, "reward": 1}])
    with pytest.raises(
        ValueError, match="fields of Calibrant, but the files before it those of verl"
    ):
        centred(tmp_path)


def test_fields_come_from_any_path(tmp_path, centred):
    path = write_lines(
        tmp_path / "a.jsonl",
        rows(lambda g, _, r: {"m": {"chat": CHAT[g], "a.b": [9, r]}, "one": 1}),
    )
    assert centred(path, "--field", "group=m.chat", "--field", "reward=m.a.b[1]").field() == CENTRED
    assert (
        centred(
            path, "--field", "group=one+m.chat.0.content", "--field", "reward=m.a.b.-1+one"
        ).field()
        == CENTRED
    )
    for words, fields in [
        ("group: is absent; name its source with --field group=SOURCE; the fields are m, one", []),
        ("--field reward=m.x: no row has that", ["group=one", "reward=m.x"]),
        ("NAME must be one of group, reward", ["rewrd=one"]),
        ("line 1, reward: is an object", ["group=one", "reward=m"]),
    ]:
        with pytest.raises(ValueError, match=words):
            centred(path, *(f"--field={each}" for each in fields))


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbfGroup;Reward\r\n007;1\r\n7;0,25\r\n007;0\r\n7;0,75\r\n",
        b"Rewards, by group\n\ngroup,reward,,\n,,,\na,TRUE,,\nb,25%\n\na,false\nb,.75",
        b"sep=;\nRun 3;;\n;;\n Group ; REWARD ;Note\n"
        b'\xe9;1;"x;\ny"\n\xe8;2,5E-01\n\xe9;0,0\n\xe8; 0,75 \n',
        b"reward\tgroup\r1\t1.0\r0.25\t2\rreward\tgroup\r0\t1\r0.75\t2.0\r",
        b'group, reward\na, "1,001.5"\nb, "0,25"\na, 1000.5\nb, "0,75"\n',
        "```csv\ngroup,reward\n\xe9,1\nsum,0.25\ne\u0301,0\nsum,0.75\n```\n".encode(),
        b"group;reward\na;2,125\nb;1.000,25\na;1,125\nb;1 000,75\n",
        b'group,reward,"my\r\nnote"\r\na,1\r\nb,0.25\r\na,0\r\nb,0.75\r\n',
        b'Run 3\n"my\nnote";group;reward\n;a;1\n;b;0,25\n;a;0\n;b;0,75\n',
        "\ufeffgroup,reward\na,1\nb,0.25\n\ufeffgroup,reward\na,0\nb,0.75\n".encode(),
        b"group,reward\n18446744073709551616,1\n12e45,0.25\n18446744073709551616,0\n12e45,0.75\n",
        b'group,x,reward\na,"so, it\nis, too",1\nb,,0.25\na,,0\nb,,0.75\n',
    ],
)
def test_a_spreadsheets_file_reads_as_a_clean_one(tmp_path, centred, content):
    (path := tmp_path / "saved.csv").write_bytes(content)
    assert centred(path).field() == CENTRED


@pytest.mark.parametrize(
    ("words", "content"),
    [
        ("line 1: the column reward is given twice", b"group,reward,Reward\na,1,0\n"),
        ("line 4: has more cells than the 2 of the header", b'group,reward\n"a\nb",1\na,0,5\n'),
        ("line 2, reward: 1,250 may be 1.25 or 1250", b'group,reward\na,"1,250"\n'),
        ("line 3, reward: 1.250 may be 1.25 or 1250", b"group;reward\na;0,5\na;1.250\n"),
        ("line 2, reward: is the text", b"group,reward\na,#DIV/0!\n"),
        ("line 2, group: is null", b"group,reward\n,1\n"),
        ("line 2, group: is null", b"group,reward\nNaN,1\n"),
        ("line 2, group: .* rounded to one", b"group;reward\n1,23457E+18;1\n"),
        ("line 2, group: .* rounded to one", b"group,reward\n1.2345678901234568e+18,1\n"),
        ("line 2, group: .* rounded to one", b"group,reward\n9007199254740992.0,1\n"),
        ("line 2, group: is #NAME., a spreadsheet's error", b"group,reward\n#NAME?,1\n"),
        ("line 3, step: is null.*step=none ignores", b"group,step,reward\na,1,1\na,,0\n"),
        pytest.param("line 2: has more fields", b"group,reward\n" + b"," * (1 << 22), id="wide"),
        ("line 2: not valid CSV", b'group,reward\n"a,1\nb,0\n'),
        ("line 4: Total looks like a row of totals", b"group,reward\na,1\na,0\nTotal,1\n"),
        ("line 3: Summe: looks like", b"group;reward\na;1\nSumme:;1\nMittel;1\n"),
        ("line 2: .* quote were left open", b'group\tx\treward\na\t"\t1\nb\t\t0\nc\t"\t1\n'),
        ("line 2: .* quote were left open", b'group\tx\ty\treward\na\t"\t"\t1\n'),
        ("line 2: .* quote were left open", b'group,reward,x\na,1,"yes\nb,0,5"\n'),
        ("line 3: é is written both in UTF-8 and", b"group,reward\n\xc3\xa9,1\n\xe9,0\n"),
        pytest.param(
            "line 403: é is written both",
            b"group,reward\n\xe9,1\n" + (b" " * 999 + b"\n") * 400 + b"\xc3\xa9,0\n",
            id="joined",
        ),
        ("is damaged or cut short", b"PK\3\4"),
        ("an old or encrypted workbook", b"\xd0\xcf\x11\xe0"),
        ("as Parquet", b"PAR1 cut short"),
        ("holds no rollouts", b"group,reward\n"),
    ],
)
def test_what_has_two_readings_or_none_is_refused(tmp_path, centred, words, content):
    (path := tmp_path / "saved.csv").write_bytes(content)
    with pytest.raises(ValueError, match=words):
        centred(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le", "utf-8-sig"])
@pytest.mark.parametrize("blank", [0, 600])
def test_an_id_is_the_same_in_any_encoding_and_compression(tmp_path, centred, encoding, blank):
    """With blank lines, the first accent comes after the first piece."""
    first = "reward\tgroup\r\n" + (" " * 999 + "\r\n") * blank + "1\t€é\r\n0.25\tb\r\n"
    (tmp_path / "1.tsv.gz").write_bytes(gzip.compress(first.encode(encoding)))
    (tmp_path / "2.csv.xz").write_bytes(lzma.compress("group,reward\n€é,0\nb,0.75".encode()))
    assert centred(tmp_path).field() == CENTRED


def test_a_column_in_windows_1252_can_be_named(tmp_path, centred):
    (path := tmp_path / "a.csv").write_bytes("tâche,reward\na,1\na,0".encode("cp1252"))
    assert centred(path, "--field=group=tâche").field() == [0.5, -0.5]


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, lines in sheets.items():
        sheet = book.create_sheet(name)
        for line in lines:
            sheet.append(line)
    book.save(path)
    return path


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(tmp_path, centred):
    table = [["Run 3"], [], [None, "Group", "Reward"], [None, 7, 1.125], [None, "007", "0,25"], []]
    table += [[None, "7", 0.125, None, "a note"], [None, "007", 0.75]]
    path = workbook(tmp_path / "a.xlsx", notes=[["reward", "is 0 or 1"]], labels=table)
    assert centred(path).field() == CENTRED
    with pytest.raises(ValueError, match="sheets one and two: each may hold the rollouts"):
        centred(workbook(path, one=table, two=table))
    for words, line in [
        ("reward: is the text '#NOT_CALCULATED!'", ["a", "=1+1"]),
        ("reward: 1.772 may be 1.772 or 1772", ["a", "1.772"]),
        ("group: .* rounded to one", [123456789012345678, 1]),
    ]:
        with pytest.raises(ValueError, match=f"sheet one, row 2, {words}"):
            centred(workbook(path, one=[["group", "reward"], line]))


def test_a_sheet_may_be_formatted_to_its_last_row(tmp_path, centred):
    book = openpyxl.load_workbook(
        path := workbook(tmp_path / "a.xlsx", one=[["group", "reward"], ["a", 1], ["a", 0]])
    )
    book["one"]["XFD1048576"].number_format = "0%"
    book.save(path)
    assert centred(path).field() == [0.5, -0.5]


def test_a_formula_is_read_as_its_result(tmp_path, centred):
    lines = [["group", "reward"], ["a", 0], ["a", "=1+1"], ["a", '=""']]
    with (
        ZipFile(workbook(tmp_path / "a.xlsx", one=lines)) as source,
        ZipFile(path := tmp_path / "calculated.xlsx", "w") as saved,
    ):
        for name in source.namelist():
            content = re.sub(rb"1\+1</f><v ?(/|></v)>", b"1+1</f><v>2</v>", source.read(name))
            saved.writestr(name, content.replace(b'r="B4"', b'r="B4" t="str"'))
    assert centred(path).field() == [-1, 1, 0]


def test_the_parts_of_a_joined_id_are_read_as_ids(tmp_path, centred):
    text = "a,b,reward\n7,\xe9,1\n007,\xe9,0.25\n7.0,e\u0301,0\n007,\xe9 ,0.75\n"
    (path := tmp_path / "saved.csv").write_text(text, "utf-8")
    assert centred(path, "--field=group=a+b").field() == CENTRED
    path.write_text(text + ",x,1\n", "utf-8")
    with pytest.raises(ValueError, match="line 6, group: its a is null"):
        centred(path, "--field=group=a+b")


@pytest.mark.parametrize("source", ["a", "a+b"])
def test_an_integer_that_no_double_holds_is_refused(advantages, source):
    lines = [{"group": 0, "a": 10**400, "b": 0.5}]
    advantages.refuses("is too large for a double", "grpo", lines, f"--field=reward={source}")


@pytest.mark.parametrize("words", [[""], ["a.jsonl", "--state", ""]])
def test_an_empty_word_is_not_the_current_folder(centred, capfd, words):
    with pytest.raises(SystemExit):
        centred(*words)
    assert "is empty" in capfd.readouterr().err


def test_the_command_tells_the_version():
    assert subprocess.check_output([*COMMAND[:-1], "--version"], text=True) == f"{__version__}\n"


def test_lists_trees_and_calibration_come_from_a_csv_too(tmp_path, capfd):
    def both(given, *words):
        printed = []
        for kind in ("jsonl", "csv"):
            path = tmp_path / f"a.{kind}"
            write_lines(path, given) if kind == "jsonl" else pd.DataFrame(given).to_csv(path)
            printed.append(
                run(
                    capfd,
                    "advantages",
                    "--recipe",
                    *words,
                    *[path] * ("--calibration" in words),
                    path,
                ).field()
            )
        assert printed[0] == printed[1]
        assert len(set(map(str, printed[0]))) > 1

    both(
        rows(
            lambda g, _, r: {"group": g, "reward": r, "progress": [float("nan"), r], "safe": [1, 1]}
        ),
        "turns",
    )
    both(
        [{"group": 0, "id": k, "parent": None if k < 2 else 0, "value": k / 4} for k in range(4)],
        "tree",
    )
    both(
        rows(lambda g, _, r: {"group": g, "reward": r, "prediction": 0.5}) * 5,
        "range",
        "--calibration",
    )
