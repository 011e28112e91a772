// A sound batch must be taken, and give what the plain loops give. A spoiled one must be refused,
// or give finite values.
#include <cmath>

#include <calibrant/calibrant.hpp>

#include "../conformance/judge_reference.hpp"
#include "arrays.hpp"
#include "require.hpp"

using namespace calibrant;
namespace reference = conformance::reference;
using reference::numbers;

namespace {

/// Of an array that is not spoiled, and so is contiguous.
template <class T>
numbers row_of(const view<T>& values, index_t row, index_t rows) {
  const index_t width = values.size() / rows;
  return numbers(values.data() + row * width, values.data() + (row + 1) * width);
}

void require_finite(const view<float>& output) {
  const index_t width = output.rank() == 2 ? output.shape()[1] : 1;
  for (index_t i = 0; i < output.size(); ++i) {
    require(std::isfinite(
                output.data()[i / width * output.strides()[0] + i % width * output.strides()[1]]),
            "a call that succeeds writes finite values everywhere");
  }
}

void require_near(const numbers& got, const numbers& wanted) {
  const auto near = [](double a, double b) { return std::abs(a - b) <= 2e-5 + 1e-6 * std::abs(b); };
  require(std::equal(got.begin(), got.end(), wanted.begin(), wanted.end(), near),
          "a sound batch gives what the plain loops give");
}

void run_logits(backend::cpu& on, arrays& any, index_t rows) {
  const index_t vocabulary = any.between(1, 200);
  const double temperature = static_cast<double>(any.between(1, 8)) / 4;
  const auto logits = any.reals({rows, vocabulary}, static_cast<double>(any.between(-40, 40)));
  const auto tokens = any.make<index_t>({rows}, [&](index_t i) { return 67 * i % vocabulary; });
  const auto logprobs = any.reals({rows});
  const auto entropy = any.reals({rows});
  token_stats{temperature}(on, logits, tokens, output::logprobs = logprobs,
                           output::entropy = entropy)
      .get();
  require_finite(entropy);
  for (index_t i = 0; i < rows && !any.spoiled(); ++i) {
    const auto wanted = reference::softmax(row_of(logits, i, rows),
                                           static_cast<std::size_t>(tokens.data()[i]), temperature);
    require_near({logprobs.data()[i], entropy.data()[i]}, {wanted.logprob, wanted.entropy});
  }
}

/// Every column that one of the methods below reads.
struct columns_of_batch {
  arrays& any;
  index_t rows;
  index_t turns = any.between(0, 3);
  index_t length = 2 * turns + any.between(0, 70);
  bool packed = any.between(0, 1) == 1;

  view<index_t> ids = any.make<index_t>({rows}, [](index_t i) { return i % 2; });
  view<index_t> episodes = any.make<index_t>({rows}, [](index_t i) { return i; });
  view<float> parent = any.make<float>({rows}, [](index_t i) { return i < 2 ? -1 : i - 2; });
  view<float> reward = any.reals({rows});
  view<float> pass_rate = any.reals({rows});
  view<float> value = any.reals({rows});
  view<index_t> token_offsets = offsets(length);
  view<std::int8_t> mask = any.mask(shape(length));
  view<float> student = any.reals(shape(length), -8);
  view<float> teacher = any.reals(shape(length), -8);
  view<float> entropy = any.reals(shape(length));
  view<float> values = any.reals(shape(length));
  view<index_t> turn_offsets = offsets(turns);
  view<std::int8_t> turn_mask = any.mask(shape(turns));
  view<float> progress = any.reals(shape(turns));
  view<float> safe = any.reals(shape(turns));
  view<float> turn_begin = bounds(0);
  view<float> turn_end = bounds(2);

  [[nodiscard]] dimensions shape(index_t width) const {
    return packed ? dimensions{rows * width} : dimensions{rows, width};
  }
  [[nodiscard]] view<index_t> offsets(index_t width) const {
    return packed ? any.make<index_t>({rows + 1}, [=](index_t i) { return i * width; })
                  : view<index_t>(detail::absent{});
  }
  [[nodiscard]] view<float> bounds(index_t shift) const {
    return any.make<float>(
        shape(turns), [&](index_t i) { return 2 * (i % std::max<index_t>(turns, 1)) + shift; });
  }

  [[nodiscard]] auto as_batch(const group_index<backend::cpu>& groups, bool by_token) const {
    const view<float> none(detail::absent{});
    return batch(groups, column::offsets = token_offsets, column::turn_offsets = turn_offsets,
                 column::mask = mask, column::turn_mask = turn_mask,
                 column::reward = by_token ? none : reward, column::teacher_pass_rate = pass_rate,
                 column::logprobs = student, column::teacher_logprobs = teacher,
                 column::teacher_entropy = entropy,
                 column::token_rewards = by_token ? entropy : none, column::values = values,
                 column::progress = progress, column::safe = safe, column::turn_begin = turn_begin,
                 column::turn_end = turn_end, column::value = value, column::parent = parent)
        .with({.masked_is_padding = true});
  }

  [[nodiscard]] conformance::rollouts as_rollouts() const {
    conformance::rollouts all;
    for (index_t i = 0; i < rows; ++i) {
      const auto own = [&](const auto& column) { return row_of(column, i, rows); };
      conformance::rollout& row = all.emplace_back();
      row.group = own(ids)[0];
      row.parent = own(parent)[0];
      row.reward = own(reward)[0];
      row.pass_rate = own(pass_rate)[0];
      row.judge = own(value)[0];
      row.mask = own(mask);
      row.logprobs = own(student);
      row.teacher_logprobs = own(teacher);
      row.token_rewards = row.teacher_entropy = own(entropy);
      row.values = own(values);
      row.turn_mask = own(turn_mask);
      for (double& flag : row.turn_mask) flag = std::min(flag, 1.0);
      row.progress = own(progress);
      row.safe = own(safe);
      row.turn_begin = own(turn_begin);
      row.turn_end = own(turn_end);
    }
    return all;
  }
};

enum class method { trac, gae, turns, tree };

conformance::table plain_loops(method which, const conformance::rollouts& rows) {
  if (which == method::trac) return reference::trac(rows, 0.1);
  if (which == method::gae) return reference::gae(rows, reference::token_rewards(rows), 0.9, 0.5);
  if (which == method::turns) return reference::turns(rows, false);
  conformance::table by_node;
  for (const double advantage : reference::tree(rows, false)) by_node.push_back({advantage});
  return by_node;
}

void run_pipelines(backend::cpu& on, arrays& any, index_t rows) {
  const auto which = static_cast<method>(any.between(0, 3));
  const columns_of_batch given{any, rows};
  const dimensions shape = which == method::tree ? dimensions{rows} : given.shape(given.length);
  const auto output =
      any.spoil() ? given.values : any.make<float>(shape, [](index_t) { return math::missing(); });
  const group_index groups(on, given.ids, given.episodes);
  const auto data = given.as_batch(groups, which == method::gae);
  if (which == method::trac) recipes::trac()(on, data, output).get();
  if (which == method::gae) pipeline(advantage::gae{0.9, 0.5})(on, data, output).get();
  if (which == method::turns)
    pipeline(advantage::turns{}, advantage::onto_tokens{})(on, data, output).get();
  if (which == method::tree) pipeline(advantage::siblings{})(on, data, output).get();
  require_finite(output);
  if (any.spoiled()) return;
  index_t row = 0;
  for (const numbers& wanted : plain_loops(which, given.as_rollouts()))
    require_near(row_of(output, row++, rows), wanted);
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  FuzzedDataProvider dice(data, size);
  arrays any(dice);
  backend::cpu on({.threads = 1});
  try {
    (any.between(0, 4) == 0 ? run_logits : run_pipelines)(on, any, any.between(0, 7));
  } catch (const error& refusal) {
    // Two rows have an id each, and the made-up log-probs can be one token apart.
    const std::string_view words = refusal.what();
    require(any.spoiled() || words.starts_with("groups: every") ||
                words.starts_with("teacher_logprobs: fits"),
            refusal.what());
  }
  return 0;
}
