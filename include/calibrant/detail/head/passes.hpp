// A head's three calls, as loops over its chunks.
#pragma once

#include <calibrant/detail/head/loss_batch.hpp>
#include <calibrant/detail/head/sampled_tokens.hpp>
#include <calibrant/detail/head/teachers.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// While it lives, and if it is wanted, calls on the back end leave the other ranks out.
class alone {
 public:
  alone(joinable& runtime, bool wanted)
      : runtime_(runtime),
        others_(std::exchange(runtime.joined, wanted ? nullptr : runtime.joined)) {}
  ~alone() { runtime_.joined = others_; }
  alone(const alone&) = delete;
  alone& operator=(const alone&) = delete;

 private:
  joinable& runtime_;
  communicator* others_;
};

/// The shards of a vocabulary must take the same rows in the same chunks.
void agree_on_chunks(auto& on, const auto& head, row_list rows) {
  communicator* const shards = head.shards(on);
  if (shards == nullptr) return;
  const std::string_view bytes(reinterpret_cast<const char*>(rows.data()), rows.size_bytes());
  shards->agree_on("the rows that count, by their fingerprint",
                   message(std::hash<std::string_view>{}(bytes)));
  shards->agree_on("chunk_rows", message(head.chunk_rows()));
  static_cast<void>(shards->exchange({}));
}

template <class Backend, class Given>
void run_head_stats(Backend& on, const auto& head, const Given& given) {
  // NOLINTNEXTLINE(misc-redundant-expression): it cannot tell the two columns apart
  static_assert(Given::wants_gradient == (Given::template holds<column::logprobs_gradient> ||
                                          Given::template holds<column::entropy_gradient>),
                "calibrant: a head's gradients and their upstream gradient need each other");
  const auto logprobs = given.template find<output::logprobs>();
  const auto entropy = given.template find<output::entropy>();
  auto memory = buffers<Backend>::for_batch(on);
  sampled_tokens pass(on, head, given);
  const std::vector<index_t> rows = given.unmasked(memory, head.rows());
  agree_on_chunks(on, head, rows);
  pass.clear_gradients(rows.empty());
  memory.fill(head.rows(), single_rows(logprobs), 0);
  memory.fill(head.rows(), single_rows(entropy), 0);
  for (const row_list chunk : even_chunks(rows, head.chunk_rows())) {
    pass.forward(chunk, logprobs, entropy);
    if constexpr (Given::wants_gradient)
      pass.backward(given.template find<column::logprobs_gradient>(),
                    given.template find<column::entropy_gradient>());
  }
  memory.rewind();
}

/// Puts `active_` before the name of each diagnostic that leaves out some of the batch's `tokens`.
inline diagnostics with_skipped(const diagnostics& measured, double tokens) {
  const double active = measured.at("loss").count;
  diagnostics stats;
  for (diagnostic entry : measured) {
    if (active < tokens && entry.name != "loss" && entry.name != "divisor")
      entry.name = lasting_name("active_", entry.name);
    stats.push_back(entry);
  }
  stats.push_back({"skipped_tokens", tokens > 0 ? 1 - active / tokens : 0, tokens});
  return stats;
}

template <class Backend, class Loss, class Space, class... Bindings>
diagnostics run_head_loss(Backend& on, const auto& head,
                          const objective::aggregated<Loss>& objective,
                          const head_arguments<Space, Bindings...>& given) {
  using arguments = head_arguments<Space, Bindings...>;
  loss_batch<Backend, Loss, Bindings...> whole(on, objective, given, head.row_shape());
  sampled_tokens pass(on, head, given);
  // Shards all hold the same rollouts.
  const auto over_batch = [&](const auto& action) {
    const alone apart(access::runtime(on), head.settings.vocabulary != 0);
    return action();
  };
  std::vector<index_t> rows = whole.unmasked();
  const double tokens = over_batch([&] { return whole.start(rows); }).at("loss").count;
  pass.check_tokens(rows, head.part().total);
  // NOLINTNEXTLINE(misc-redundant-expression): it cannot tell the two columns apart
  if (!arguments::template holds<output::logprobs> && !arguments::template holds<output::entropy>)
    rows = whole.without_idle(std::move(rows));
  agree_on_chunks(on, head, rows);
  pass.clear_gradients(rows.empty());

  for (const std::vector<row_list>& chunks : whole.independent_runs(rows, head.chunk_rows())) {
    for (const row_list chunk : chunks) pass.forward(chunk, whole.logprobs, whole.entropy);
    if constexpr (arguments::wants_gradient) {
      {
        const alone apart(access::runtime(on), true);
        static_cast<void>(whole.run());
      }
      // Only the last chunk's logits are still there.
      for (auto chunk = chunks.rbegin(); chunk != chunks.rend(); ++chunk) {
        if (chunk != chunks.rbegin()) pass.forward(*chunk, whole.logprobs, whole.entropy);
        pass.backward(whole.of_logprobs, whole.of_entropy);
      }
    }
  }
  whole.copy_to_outputs(rows);
  return with_skipped(over_batch([&] { return whole.run(); }), tokens);
}

template <class Backend, class Given>
diagnostics run_head_divergence(Backend& on, const auto& head, divergence how, const auto& teacher,
                                const Given& given) {
  static_assert(Given::wants_gradient == Given::template holds<column::divergence_gradient>,
                "calibrant: a head's gradients and their upstream gradient need each other");
  if (how.student != logit_settings{} || how.teacher != logit_settings{} || how.vocabulary != 0 ||
      how.first_token != 0)
    fail("a head's divergence takes only a kind and beta; the other settings are the heads' own");
  how = {
      how.kind, how.beta, head.shaping(), {}, head.settings.vocabulary, head.settings.first_token};
  how.validate();
  auto memory = buffers<Backend>::for_chunk(on);
  projection student(on, memory, head);
  auto teacher_for = chunks_of_teacher(on, memory, teacher, head, how);
  const auto values = single_rows(given.template find<given::values>());
  const std::vector<index_t> rows = given.unmasked(memory, head.rows());
  agree_on_chunks(on, head, rows);
  student.clear_gradients(given, rows.empty());
  memory.fill(head.rows(), values, 0);

  diagnostics stats;
  for (const row_list chunk : even_chunks(rows, head.chunk_rows())) {
    memory.rewind();
    const auto places = memory.upload(chunk);
    student.project(places);
    const auto taught = teacher_for(places);
    const auto gathered = [&](const auto& by_row) {
      return memory.template gather<double>(single_rows(by_row), places, false);
    };
    const auto temperatures = gathered(given.template find<column::temperature>());
    const auto of_teacher = gathered(given.template find<column::teacher_temperature>());
    const auto own = memory.template make<double>(places.shape());
    const auto states = memory.template make<divergence_state>(places.shape());
    stats = checked_rows(chunk, [&] {
      return how(on, student.logits, taught, own, column::temperature = temperatures,
                 column::teacher_temperature = of_teacher, output::states = states);
    });
    memory.copy(places.size(), single_rows(own), values, nullptr, places.data());
    if constexpr (Given::wants_gradient) {
      const auto incoming = gathered(given.template find<column::divergence_gradient>());
      // A reverse KL's gradient is as large as its value.
      const double gain = 1 + std::ranges::max(memory.download(own));
      student.plan(gain * head.settings.scale / head.settings.temperature, temperatures,
                   {incoming});
      checked_rows(chunk, [&] {
        return how.backward(
            on, student.logits, taught, states, student.logits, column::temperature = temperatures,
            column::teacher_temperature = of_teacher, column::divergence_gradient = incoming);
      });
      student.propagate(given, head.settings.vocabulary != 0);
    }
  }
  memory.rewind();
  return stats;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
