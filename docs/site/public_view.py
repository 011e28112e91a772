"""Doxygen's input filter: prints a header as its users see it."""

import re
import sys
from pathlib import Path

#: Members that every policy has for the same purpose. Each gets this comment unless it has its own.
POLICY_MEMBERS = {
    "reads": "The columns that it reads.",
    "row_reads": "The columns that it reads once for each row.",
    "reports|row_reports|plan_reports": "The diagnostics, errors and outputs that it reports.",
    "same_tokens": "The two token columns that are tested for a shift by one token.",
    "logprob_columns": "The token columns that are refused above 0.",
    "role": "Its role, and the signals that it takes and gives.",
    "scratch": "The scratch memory that its function gets.",
    "bootstraps": "It carries the critic's value wherever an episode is cut short.",
    "standardizes": "Scaling a group's rewards does not change its result.",
    "nonlinear": "Its result is not linear in the reward.",
    "shared_by_group": "Its weight is the same within a group.",
    "right_on_average": "Its rewards are noisy, and only their mean is right.",
    "skips_missing": "It leaves out missing tokens or turns, and keeps their rollout.",
    "assumed_discount": "The `gamma` that whatever adds up its rewards must have.",
    "name": "The diagnostic under which its mean is reported.",
    "sees_missing": "It is also called where the reward is missing.",
    "fills_missing": "It can give an advantage to a rollout that has no reward.",
    "usual_aggregation": "How its tokens' losses are averaged, unless a setting says otherwise.",
    "scales_with_advantage": "The loss is 0 where the advantage is, so a head can skip such rows.",
    "stops_gradient": "A factor of the loss counts as a constant in the gradient.",
    "validate": "Throws `calibrant::error` if a setting is out of range.",
    "check_batch": "Checks that the batch's columns suit its settings.",
    "advantage": "One rollout's advantage: see group_estimator and interval_estimator.",
    "group_terms": "One rollout's part of its group's summary: see concepts/summary.hpp.",
    "batch_terms|batch_scan|batch_plan": "Summarises the whole batch: see concepts/summary.hpp.",
    "scan_discount|after_row|output_scan": "Sets up the scan: see concepts/scan.hpp.",
    "row_reward": "The reward, from the row's sums: see concepts/row_reduction.hpp.",
} | {
    function: f"The function that makes it a calibrant::{concept}."
    for function, concept in {
        "reward": "rollout_source",
        "calibrate": "rollout_calibrator",
        "bounds": "interval_source",
        "reduce": "interval_reducer",
        "rollout_weight": "rollout_factor",
        "token_reward": "token_source",
        "calibrate_token": "token_calibrator",
        "finish_token": "token_finisher",
        "onto_token": "token_broadcast",
        "token_weight": "token_factor",
        "turn_reward": "turn_source",
        "span_reward": "span_source",
        "onto_span": "span_broadcast",
        "row_terms": "row_source",
        "reward_terms": "token_reducer",
        "turn_terms": "turn_reducer",
        "keep": "group_filter",
        "group_weight": "group_factor",
        "scan_back": "backward_scan",
        "map_group": "group_map",
        "token_loss|loss_term": "token_objective",
        "pair_weight": "pair_weighting",
        "answer": "judge_question",
        "gate": "safety_gate",
    }.items()
}

#: What is public only so that the library can reach it. It may change in any release.
MACHINERY = [
    r"^namespace Eigen \{$.*?^\}  // namespace Eigen$",
    r"^namespace ((calibrant::)?detail(::\w+)*) \{$.*?^\}  // namespace \1$",
    r"^ private:$.*?(?=^ public:|^\};)",
    r"^  using (runtime_type|inputs_type|group_space|receipt) = .*?;",
    r"^(///[^\n]*\n)*(template <[^\n]*>\n)?(requires[^\n]*)?struct adapter<.*?\};$",
    r"(?<=^struct softmax_state \{)$.*?(?=^\};)",
    r"(?<=^struct divergence_state \{)$.*?(?=^\};)",
    # Deduction guides and comparisons say nothing that their type does not.
    r"^template <[^\n]*>\n\w+\([^;]*?\)\s+->.*?;",
    r"^  friend [^\n]*operator==.*?;",
]


def without_machinery(text: str) -> str:
    text = text.replace("::inline CALIBRANT_RELEASE", "")
    for pattern in MACHINERY:
        text = re.sub(pattern, lambda found: "\n" * found[0].count("\n"), text, flags=re.M | re.S)
    return text


def with_keywords(text: str) -> str:
    """Spells out the macros that declare columns and outputs."""

    def declare(found: re.Match[str]) -> str:
        name, *rest = re.split(r",\s+", found[1].replace("detail::", ""))
        extent = next(word for word in rest if re.match("per_|any_", word))
        domain = "".join(f", {word}" for word in rest if word.startswith("accepts::"))
        return f"constexpr keyword<{extent}{domain}> {name};" + "\n" * found[0].count("\n")

    text = re.sub(r"detail::keyword<\s*detail::\w+_read<[^{]*>\s", "keyword ", text)
    macro = r"^CALIBRANT_(?:COLUMN|DETAIL_KEYWORD|DETAIL_OUTPUT)\((.*?)\);"
    return re.sub(macro, declare, text, flags=re.M | re.S)


def with_policy_comments(text: str) -> str:
    def comment(found: re.Match[str]) -> str:
        name = found["function"] or found["constant"]
        said = next((v for k, v in POLICY_MEMBERS.items() if name in k.split("|")), None)
        return found[0] if found["own"] or not said else f"/** {said} */{found[0]}"

    function = r"\S[^\n=(/]* (?P<function>\w+)\("
    constant = r"(?:using|static constexpr [^\n=(]*) (?P<constant>\w+) ="
    member = rf"^(?P<own>  ///.*\n)?(?:  template <.*>\n)?  (?:{function}|{constant})"
    return re.sub(member, comment, text, flags=re.M)


def with_file_comment(text: str) -> str:
    opening, _, rest = text.partition("#pragma once")
    return re.sub(r"^//", "///", opening, flags=re.M) + "/// @file" + rest


def with_introduction(text: str, stem: str) -> str:
    """A header's opening paragraph also introduces the type that has the header's name."""
    opening, mark, rest = text.partition("/// @file")
    summary = " ".join(opening.partition("///\n")[0].replace("///", "").split())
    namesake = rf"^///(?=.*\n(?:///.*\n)*(?:template <.*>\n)?(?:struct|class) {stem}\b)"
    return opening + mark + re.sub(namesake, lambda _: f"/// {summary}", rest, count=1, flags=re.M)


def as_tex(equation: str) -> str:
    """Headers write equations as plain text, such as `A_t = r_t / √(variance + ε)`."""

    def word(found: re.Match[str]) -> str:
        return found[0] if len(found[0]) == 1 else "\\text{" + found[0].replace("_", "\\_") + "}"

    equation = re.sub(r"(?<![A-Za-z_]{2})(?<=\w)_([a-z]{3,})", r"_{\1}", equation)
    equation = re.sub(r"_it\b", "_{@}", equation)
    equation = re.sub(r"[A-Za-z]+(?:(?:_|'| )[A-Za-z]{2,}|'s| a\b)*", word, equation)
    equation = re.sub(r"(?<=[\w}]) (?=\\text)|(?<=\}) (?=\w)", r"\\ ", equation)
    equation = re.sub(r"√\(((?:[^()]|\([^()]*\))*)\)", r"\\sqrt{\1}", equation)
    symbols = {"√": "\\sqrt ", "Σ": "\\sum ", "‖": "\\|", "½": "\\tfrac12 ", "·": "\\cdot "}
    return equation.replace("_{@}", "_{it}").translate(str.maketrans(symbols))


def with_displays(text: str) -> str:
    """A comment's indented line is an equation if it starts like one, and else it is code."""
    equation = r"^( *///)   (\S+(?: . \S+)? [=←] .*)"
    text = re.sub(equation, lambda m: f"{m[1]} \\f[ {as_tex(m[2])} \\f]", text, flags=re.M)
    code = r"^( *///)(   .*(?:\n\1   .*)*)"
    return re.sub(code, r"\1 @code{.unparsed}\n\1\2\n\1 @endcode", text, flags=re.M)


def with_plain_punctuation(text: str) -> str:
    """Doxygen would end a declaration at a string's semicolon, and a summary at "Dr."."""
    text = re.sub(r'"[^"\n]*"', lambda found: found[0].replace(";", ","), text)
    return text.replace("Dr. ", "Dr.&nbsp;").replace("pass@k", "pass\\@k")


if __name__ == "__main__":
    header = Path(sys.argv[1])
    view = with_policy_comments(with_keywords(without_machinery(header.read_text("utf-8"))))
    if "/calibrant/detail/" not in header.as_posix():
        view = with_introduction(with_displays(with_file_comment(view)), header.stem)
    sys.stdout.buffer.write(with_plain_punctuation(view).encode())
