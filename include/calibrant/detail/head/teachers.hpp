// A teacher for each chunk of a head: another head's logits, or some rows of a top k.
#pragma once

#include <calibrant/detail/head/projection.hpp>
#include <calibrant/divergence.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Returns a function from a chunk's rows to what `how` takes, and gives `how` the teacher's
/// settings.
template <class Backend, class Product, class T, class Space>
auto chunks_of_teacher(Backend& on, buffers<Backend>& memory,
                       const head_parts<Product, T, Space>& teacher, const auto& student,
                       divergence& how) {
  const vocabulary_part own = student.part();
  const vocabulary_part other = teacher.part();
  if (teacher.row_shape() != student.row_shape()) {
    fail("the teacher has hidden states for ", to_text(teacher.row_shape()),
         " tokens, but the student for ", to_text(student.row_shape()));
  }
  // Whole heads may be padded to different widths, which `divergence` checks.
  const bool whole = other.length == other.total && own.length == own.total;
  if (!whole &&
      (other.length != own.length || other.first != own.first || other.total != own.total)) {
    fail("the teacher has ", other.length, " of ", other.total, " tokens from ", other.first,
         ", but the student ", own.length, " of ", own.total, " from ", own.first,
         "; their shards must be alike");
  }
  how.teacher = teacher.shaping();
  return [head = projection<Backend, Product, T>(on, memory, teacher)](
             const view<index_t, Space>& chunk) mutable {
    head.project(chunk);
    return head.logits;
  };
}

template <class Backend, class Tokens, class Logprobs>
auto chunks_of_teacher(Backend& /*on*/, buffers<Backend>& memory,
                       const top_k<Tokens, Logprobs>& teacher, const auto& student,
                       divergence& /*how*/) {
  static_assert(std::is_integral_v<element_of<Tokens>>,
                "calibrant: tokens and masks must hold integers");
  static_assert(std::is_same_v<typename Tokens::space, typename Backend::space> &&
                    std::is_same_v<typename Logprobs::space, typename Backend::space>,
                "calibrant: an array is not in this back end's memory space");
  dimensions lists = student.row_shape();
  lists.push_back(teacher.tokens.shape()[teacher.tokens.rank() - 1]);
  check_shape("teacher_tokens", teacher.tokens.shape(), lists, "one list for each hidden state");
  check_shape("teacher_logprobs", teacher.logprobs.shape(), lists, "like teacher_tokens");
  return [&memory, teacher](const view<index_t, typename Backend::space>& chunk) {
    const auto tokens = memory.template gather<index_t>(wide_rows(teacher.tokens), chunk, true);
    return top_k(tokens, memory.template gather<double>(wide_rows(teacher.logprobs), chunk, true));
  };
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
