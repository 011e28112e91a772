"""The recipe `range` in its three forms."""

import math

from commands import judged_states, near, unlabelled

PAIR = [{"group": 0, "prediction": 0.5}] * 2


def with_errors(advantages, *errors, weights=()):
    lines = [{"prediction": 0.5, "reward": 0.5 + error} for error in errors]
    for line, weight in zip(lines, weights, strict=False):
        line["weight"] = weight
    return "--calibration", advantages.file(lines)


def test_given_bounds_beside_labels(advantages):
    lines = [
        {"group": 1, "reward": 0.1},
        {"group": 1, "reward": 0.4, "lower": 0, "upper": 1},
        {"group": 1, "reward": None, "lower": 0.6, "upper": 1},
        {"group": 1, "lower": None, "upper": None},
    ]
    near(advantages("range", lines), [-0.177778, 0.055556, 0.122222, 0])
    assert advantages("range", lines, field="lower") == [0.1, 0.4, 0.6, None]
    wide = advantages("range", lines, "--set", "reference_width=1e9")
    near(wide, [-0.333333, -0.033333, 0.366667, 0])


def test_weights_are_not_capped(advantages):
    fit = with_errors(advantages, 0.05, -0.1, 0.1, 0.15, weights=[1, 0.5, 0.5, 2])
    lines = [{"group": 0, "prediction": 0.1}, {"group": 0, "prediction": 0.5, "weight": 4}]
    printed = advantages.printed("range", lines, *fit, "--set", "alpha=0.2")
    near(printed.field("lower"), [0, 0])
    near(printed.field("upper"), [0.25, 1])
    pair = (0.125 - 0.5) / (1 + 1.25 / 0.2) / 2
    near(printed.field(), [pair, -pair])
    assert "some intervals are the whole range" in printed.err


def test_labels_correct_the_level_from_call_to_call(advantages, tmp_path):
    fit = *with_errors(advantages, *[k / 1000 for k in range(1, 100)]), "--set", "adapt=0.02"
    lines = [PAIR[0], PAIR[0] | {"reward": 0}]
    # Each miss takes 0.02 * 0.9 from alpha, and the cutoff is the score at 1 - alpha.
    for options, upper in [
        (fit, 0.59),
        ((), 0.592),
        ((), 0.594),
        (("--set", "adapt=0.01"), 0.59),
        ((), 0.591),
        (("--set", "adapt=0"), 0.59),
        ((), 0.59),
    ]:
        got = advantages("range", lines, "--state", tmp_path / "state", *options, field="upper")
        near(got, [upper, 0])
    advantages.refuses("adapt needs --state", "range", lines, *fit)


def test_a_damaged_level_is_not_taken_for_one_of_other_settings(advantages, tmp_path):
    state, fit = tmp_path / "state", with_errors(advantages, *[0.1] * 99)
    advantages("range", PAIR, "--state", state, *fit, "--set", "adapt=0.02")
    damaged = bytearray(state.read_bytes())
    damaged[-48] ^= 1  # the target's last bit
    state.write_bytes(damaged)
    advantages.refuses("checksum", "range", PAIR, "--state", state)
    assert state.read_bytes() == damaged


def test_wide_intervals_are_said_to_teach_little(advantages):
    lines = [{"group": 0, "reward": 1}, {"group": 0, "reward": 0}]
    lines += [{"group": 1, "lower": 0, "upper": 0.8}, {"group": 1, "lower": 0.2, "upper": 1}]
    assert "advantages 2.2% the size" in advantages.printed("range", lines).err


def test_states_cover_under_a_shift_only_with_a_target_that_shows_it(advantages):
    test = judged_states(2000, 1, shift=0.4)
    calibration = "--calibration", advantages.file(judged_states(4000, 2))

    def coverage(*options):
        printed = advantages.printed("range", unlabelled(test), *calibration, *options)
        assert ("from the file's own states" in printed.err) == (not options)
        rows = zip(printed.field("lower"), test, printed.field("upper"), strict=True)
        return sum(lower <= line["reward"] <= upper for lower, line, upper in rows) / len(test)

    assert coverage("--target", advantages.file(judged_states(1000, 3))) < 0.85
    assert coverage("--target", advantages.file(judged_states(1000, 3, shift=0.4))) > 0.87
    assert coverage() > 0.87


def test_the_split_ignores_the_order_of_lines(advantages):
    lines, test = judged_states(200, 4), unlabelled(judged_states(8, 5))
    forwards, backwards = (
        advantages("range", test, "--calibration", advantages.file(order))
        for order in (lines, lines[::-1])
    )
    near(forwards, backwards, 1e-9)


def test_bad_input(advantages):
    def errors(*first, **named):
        return with_errors(advantages, *first, *[0] * 20, **named)

    def lines(**second):
        return [{"group": 0, "reward": 1}, {"group": 0} | second]

    fitted = "--calibration", advantages.file(judged_states(80, 6))
    ragged = [*lines(state=[1, 2]), {"group": 0, "state": [1]}]
    stateless = advantages.file([{"state": None}])
    for words, given, options in [
        ("line 2, lower: is above upper", lines(lower=1, upper=0), []),
        ("line 2, upper: is absent", lines(lower=1), []),
        ("line 2, reward: is outside the reward range", lines(reward=2), []),
        ("line 2, label: is not read", lines(lower=0, upper=1, label=1), []),
        ("alpha has no effect where the bounds", lines(reward=0), ["--set", "alpha=0.2"]),
        ("need --calibration", PAIR, []),
        ("alpha is 1", PAIR, [*errors(), "--set", "alpha=1"]),
        ("seed has no effect where predictions", PAIR, [*errors(), "--set", "seed=1"]),
        (".jsonl, line 2, reward: is outside", PAIR, errors(0, 0.6)),
        (".jsonl, line 2, weight: is out of range", PAIR, errors(weights=[1, -1])),
        (".jsonl, line 1, weight: is NaN", PAIR, errors(weights=[math.nan])),
        ("weights are all zero", PAIR, errors(weights=[0] * 20)),
        ("the calibration set is empty", PAIR, with_errors(advantages, math.nan)),
        ("holds no rollouts", PAIR, with_errors(advantages)),
        ("line 2, weight: is NaN", lines(prediction=0.5, weight=None), errors()),
        ("line 3, state: has 1 features, but the first state has 2", ragged, fitted),
        ("line 2, state: has 1 features, but the fit has 2", lines(state=[1]), fitted),
        ("line 2, state[1]: is +inf", lines(state=[1, float("inf")]), fitted),
        ("line 2, weight: is not read", lines(state=[1, 1], weight=2), fitted),
        ("line 1, state: is absent", PAIR, fitted),
        ("every state is null", lines(state=[1, 1]), [*fitted, "--target", stateless]),
        ("--target is for lines with a state", PAIR, [*errors(), "--target", fitted[1]]),
    ]:
        advantages.refuses(words, "range", given, *options)
