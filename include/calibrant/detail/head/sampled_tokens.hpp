// `token_stats` on the chunks of a head, forward and backward.
#pragma once

#include <calibrant/detail/head/projection.hpp>
#include <calibrant/token_stats.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class Backend, class Product, class T, class Given>
class sampled_tokens {
  using space = typename Backend::space;

 public:
  sampled_tokens(Backend& on, const head_parts<Product, T, space>& head, const Given& given)
      : on_(on),
        memory_(buffers<Backend>::for_chunk(on)),
        head_(on, memory_, head),
        settings_{head.settings.temperature, head.settings.vocabulary, head.settings.first_token,
                  head.settings.softcap, head.settings.scale},
        given_(given) {
    static_assert(std::is_integral_v<element_of<decltype(given.template find<given::tokens>())>> &&
                      std::is_integral_v<
                          element_of<decltype(given.template find<column::support, index_t>())>>,
                  "calibrant: tokens and masks must hold integers");
  }

  /// Checks all tokens at once, since some rows may never reach a chunk.
  void check_tokens(row_list rows, index_t vocabulary) {
    const auto tokens = memory_.template fetch<index_t>(given_.template find<given::tokens>());
    for (const index_t row : rows) {
      const index_t token = tokens[static_cast<std::size_t>(row)];
      if (token < 0 || token >= vocabulary) {
        throw data_error(message("tokens, row ", row),
                         message(words_for(cause::out_of_range), token_check.expectation), "tokens",
                         row, -1);
      }
    }
  }

  void clear_gradients(bool sums_too) { head_.clear_gradients(given_, sums_too); }

  /// Writes these rows of the batch's log-probs and entropies, which may be absent.
  void forward(row_list rows, const auto& logprobs, const auto& entropy) {
    memory_.rewind();
    rows_ = memory_.upload(rows);
    listed_ = rows;
    head_.project(rows_);
    tokens_ = memory_.template gather<index_t>(single_rows(given_.template find<given::tokens>()),
                                               rows_, false);
    support_ = memory_.template gather<index_t>(
        wide_rows(given_.template find<column::support, index_t>()), rows_, true);
    thresholds_ = gathered(given_.template find<column::support_threshold>());
    temperatures_ = gathered(given_.template find<column::temperature>());
    states_ = memory_.template make<softmax_state>(rows_.shape());
    const auto own_logprobs = memory_.template make<double>(rows_.shape());
    const auto own_entropy = memory_.template make<double>(rows_.shape());
    checked_rows(rows, [&] {
      return settings_(on_, head_.logits, tokens_, column::temperature = temperatures_,
                       column::support = support_, column::support_threshold = thresholds_,
                       output::logprobs = own_logprobs, output::entropy = own_entropy,
                       output::states = states_);
    });
    memory_.copy(rows_.size(), single_rows(own_logprobs), single_rows(logprobs), nullptr,
                 rows_.data());
    memory_.copy(rows_.size(), single_rows(own_entropy), single_rows(entropy), nullptr,
                 rows_.data());
  }

  /// For the rows of the last `forward`, from the whole batch's upstream gradients.
  void backward(const auto& of_logprobs, const auto& of_entropy) {
    const auto g = gathered(of_logprobs);
    const auto h = gathered(of_entropy);
    head_.plan(settings_.scale / settings_.temperature, temperatures_, {g, h});
    checked_rows(listed_, [&] {
      return settings_.backward(on_, head_.logits, tokens_, states_, head_.logits,
                                column::temperature = temperatures_, column::support = support_,
                                column::support_threshold = thresholds_,
                                column::logprobs_gradient = g, column::entropy_gradient = h);
    });
    head_.propagate(given_, settings_.vocabulary != 0);
  }

 private:
  view<double, space> gathered(const auto& by_row) {
    return memory_.template gather<double>(single_rows(by_row), rows_, false);
  }

  Backend& on_;
  buffers<Backend> memory_;
  projection<Backend, Product, T> head_;
  token_stats settings_;
  const Given& given_;
  row_list listed_;
  view<index_t, space> rows_;
  view<index_t, space> tokens_;
  view<index_t, space> support_;
  view<double, space> thresholds_;
  view<double, space> temperatures_;
  view<softmax_state, space> states_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
