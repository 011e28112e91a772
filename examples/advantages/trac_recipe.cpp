#include <algorithm>

#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/per_rollout.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/token_stats.hpp>

#include "index_groups.hpp"
#include "input_error.hpp"
#include "logits_tensor.hpp"
#include "mapped_file.hpp"
#include "recipe.hpp"

namespace advantages {
namespace {

using namespace calibrant;

struct token_columns {
  lists<std::uint8_t> mask;
  std::vector<double> logprobs;
  std::vector<double> teacher_logprobs;
  std::vector<double> teacher_entropy;
  std::vector<std::string> warnings{};
};

token_columns from_lists(const job& work) {
  if (work.settings.at("temperature") != 1) {
    refuse("--set temperature applies only to raw logits; log-probs cannot be rescaled afterwards");
  }
  return {work.file.mask("logprobs"), work.file.number_lists("logprobs").values,
          work.file.number_lists("teacher_logprobs", "logprobs").values,
          work.file.number_lists("teacher_entropy", "logprobs").values};
}

/// Finds the line and token of a bad row of logits.
[[noreturn]] void refuse_row(const job& work, const lists<std::int64_t>& tokens,
                             const std::string& path, const data_error& fault) {
  const auto line = std::upper_bound(tokens.offsets.begin(), tokens.offsets.end(), fault.row()) - 1;
  work.file.refuse_at(static_cast<std::size_t>(line - tokens.offsets.begin()), "tokens",
                      fault.row() - *line, join("with ", path, ": ", fault.what()));
}

/// Returns the size of the vocabulary.
template <class... Named>
index_t score(backend::cpu& on, const job& work, const lists<std::int64_t>& tokens,
              const std::string& path, const Named&... named) {
  const mapped_file file(path);
  const logits_tensor tensor(path, file.bytes());
  const auto score_logits = [&](const auto& logits) {
    if (logits.shape()[0] != tokens.offsets.back()) {
      refuse(path, " has ", logits.shape()[0], " rows of logits, but the rollouts have ",
             tokens.offsets.back(), " tokens");
    }
    token_stats{work.settings.at("temperature")}(on, logits, tokens.values, named...).get();
    return logits.shape()[1];
  };
  try {
    return std::visit(score_logits, tensor.logits());
  } catch (const data_error& fault) {
    refuse_row(work, tokens, path, fault);
  }
}

token_columns from_logits(backend::cpu& on, const job& work) {
  const lists<std::int64_t> tokens = work.file.integer_lists("tokens");
  const std::vector<double> zeros(tokens.values.size());
  token_columns scored{work.file.mask("tokens"), zeros, zeros, zeros};
  const auto mask = column::mask = scored.mask.values;
  const index_t student = score(on, work, tokens, work.path("--student-logits"), mask,
                                output::logprobs = scored.logprobs);
  const index_t teacher =
      score(on, work, tokens, work.path("--teacher-logits"), mask,
            output::logprobs = scored.teacher_logprobs, output::entropy = scored.teacher_entropy);
  if (student != teacher) {
    scored.warnings.push_back(
        join("vocabularies_differ: the student has ", student, " logits a token, and the teacher ",
             teacher,
             "; unless that is padding, their tokenizers differ and these rewards mean nothing"));
  }
  return scored;
}

answer compute_trac(const job& work) {
  if (work.paths.size() == 1) refuse("--student-logits requires --teacher-logits, and the reverse");
  const auto trac = recipes::trac(
      {.beta = work.settings.at("beta"), .teacher = {.clip = work.settings.at("clip")}});
  backend::cpu on;
  const auto groups = index_groups(on, work.file, work.file.paired_groups());
  const std::vector<double> rewards = work.file.numbers_or_missing("reward");
  const std::vector<double> pass_rates = work.file.group_numbers("teacher_pass_rate");
  const token_columns tokens = work.paths.empty() ? from_lists(work) : from_logits(on, work);

  const batch data(groups, column::offsets = tokens.mask.offsets, column::mask = tokens.mask.values,
                   column::reward = rewards, column::teacher_pass_rate = pass_rates,
                   column::logprobs = tokens.logprobs,
                   column::teacher_logprobs = tokens.teacher_logprobs,
                   column::teacher_entropy = tokens.teacher_entropy);
  lists<double> advantages{std::vector<double>(tokens.logprobs.size()), tokens.mask.offsets};
  const diagnostics stats = trac(on, data, advantages.values).get();
  return {{{"advantage", std::move(advantages)}}, stats, {}, {}, tokens.warnings};
}

}  // namespace

std::vector<double> teacher_scores(const rollout_file& file) {
  const token_columns tokens{file.mask("logprobs"),
                             file.number_lists("logprobs").values,
                             file.number_lists("teacher_logprobs", "logprobs").values,
                             {}};
  const batch data(column::offsets = tokens.mask.offsets, column::mask = tokens.mask.values,
                   column::logprobs = tokens.logprobs,
                   column::teacher_logprobs = tokens.teacher_logprobs);
  backend::cpu on;
  std::vector<double> scores(file.size());
  const pipeline mean_reward(reward::teacher_logprob{}, calibrate::token_mean{});
  located(file, [&] { return mean_reward(on, data, scores).get(); });
  return scores;
}

recipe trac_recipe() {
  const recipes::trac_settings defaults;
  return {"trac",
          "GRPO plus a teacher's token reward, as far as the teacher is trusted",
          "`reward`, `teacher_pass_rate`; lists `logprobs`, `teacher_logprobs`, `teacher_entropy`\n"
          "           (with raw logits, the list `tokens` in their place); optional list `mask`",
          "advantage, a list by token",
          {{"beta", defaults.beta, "the weight of the teacher's term"},
           {"clip", defaults.teacher.clip, "the largest size of a token's reward"},
           {"temperature", 1, "divides both models' raw logits"}},
          compute_trac,
          {"--student-logits", "--teacher-logits"}};
}

}  // namespace advantages
