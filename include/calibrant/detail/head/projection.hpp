// The three products of a head, for one chunk of its rows at a time.
#pragma once

#include <calibrant/detail/head/arguments.hpp>
#include <calibrant/detail/head/chunks.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Waits for a call on a chunk. An error names the batch's row.
diagnostics checked_rows(row_list rows, const auto& call_on_chunk) {
  try {
    return call_on_chunk().get();
  } catch (const data_error& fault) {
    if (fault.row() < 0) throw;
    const index_t row = rows[static_cast<std::size_t>(fault.row())];
    std::string place = message(fault.argument(), ", row ", row);
    if (fault.position() >= 0) place += message(", ", fault.position_unit(), " ", fault.position());
    throw data_error(place, std::string(fault.cause()), fault.argument().data(), row,
                     fault.position(), fault.position_unit());
  }
}

template <class T, class Space>
view<T, Space> transposed(const view<T, Space>& matrix) {
  return {matrix.data(),
          {matrix.shape()[1], matrix.shape()[0]},
          {matrix.strides()[1], matrix.strides()[0]}};
}

template <class T, class Space>
view<T, Space> repeated(const view<T, Space>& row, index_t times) {
  return {row.data(), {times, row.shape()[0]}, {0, row.strides()[0]}};
}

struct summand {
  float value;

  CALIBRANT_HOST_DEVICE void merge(const summand& other) { value += other.value; }
};

struct multiply_slopes {
  double* values;
  double factor;

  CALIBRANT_HOST_DEVICE void operator()(index_t i) const { values[i] *= factor; }
};

template <class Backend, class Product, class T>
class projection {
  using space = typename Backend::space;
  using matrix = view<const T, space>;

 public:
  /// The chunk's logits, which are valid until `memory` is rewound.
  view<T, space> logits;

  projection(Backend& on, buffers<Backend>& memory, const head_parts<Product, T, space>& head)
      : on_(on), memory_(memory), head_(head) {}

  void project(const view<index_t, space>& rows) {
    rows_ = rows;
    hidden_ = memory_.template gather<T>(wide_rows(head_.hidden), rows, true);
    logits = memory_.template make<T>({rows.size(), head_.weight.shape()[0]});
    const bool biased = head_.bias.rank() > 0;
    if (biased)
      memory_.copy(rows.size(), wide_rows(repeated(head_.bias, rows.size())), wide_rows(logits));
    head_.product(on_, matrix(hidden_), transposed(head_.weight), logits, 1.0F, biased);
  }

  /// Multiplies the upstream gradients by the plan's loss scale, which `propagate` takes off again.
  /// The rows' own `temperatures`, which may be absent, divide the gain.
  void plan(double gain, const view<double, space>& temperatures,
            std::initializer_list<view<double, space>> upstream) {
    std::vector<double> sizes(static_cast<std::size_t>(rows_.size()));
    for (const auto& given : upstream) {
      const std::vector<double> slopes = memory_.download(given);
      for (std::size_t row = 0; row < slopes.size(); ++row) sizes[row] += math::abs(slopes[row]);
    }
    const std::vector<double> divisors = memory_.download(temperatures);
    for (std::size_t row = 0; row < divisors.size(); ++row) sizes[row] /= divisors[row];
    plan_ = plan_backward(sizes, gain, std::is_same_v<T, float16>);
    if (plan_.loss_scale == 1) return;
    for (const auto& slopes : upstream)
      call<Backend>(on_).for_each(slopes.size(), multiply_slopes{slopes.data(), plan_.loss_scale});
  }

  /// Call this once the logits hold their gradient. Each rank of a sharded vocabulary has part of
  /// the hidden states' gradient.
  template <class Given>
  void propagate(const Given& given, bool sharded) {
    drop_dead_rows();
    const index_t count = rows_.size();
    const auto shrink = static_cast<float>(1 / plan_.loss_scale);
    if constexpr (Given::template holds<output::hidden_gradient>) {
      const auto part = memory_.template make<float>(hidden_.shape());
      head_.product(on_, matrix(logits), head_.weight, part, shrink, false);
      communicator* const shards = sharded ? access::runtime(on_).joined : nullptr;
      if (shards != nullptr && !shards->add_up(part.data(), part.size()))
        call<Backend>(on_).merge_across_ranks(reinterpret_cast<summand*>(part.data()), part.size());
      memory_.copy(count, wide_rows(part),
                   wide_rows(given.template find<output::hidden_gradient>()), nullptr,
                   rows_.data());
    }
    if constexpr (Given::template holds<output::weight_gradient>)
      head_.product(on_, transposed(matrix(logits)), matrix(hidden_),
                    sum_in<output::weight_gradient>(given), shrink, has_sums_);
    if constexpr (Given::template holds<output::bias_gradient>) {
      const auto ones = memory_.template make<T>({count, 1});
      memory_.fill(count, wide_rows(ones), 1);
      head_.product(on_, transposed(matrix(logits)), matrix(ones),
                    sum_in<output::bias_gradient>(given), shrink, has_sums_);
    }
    has_sums_ = true;
  }

  template <class Given>
  void clear_gradients(const Given& given, bool sums_too) {
    memory_.fill(head_.rows(), wide_rows(given.template find<output::hidden_gradient>()), 0);
    if (!sums_too) return;
    memory_.fill(head_.weight.shape()[0], wide_rows(given.template find<output::weight_gradient>()),
                 0);
    memory_.fill(head_.weight.shape()[0], single_rows(given.template find<output::bias_gradient>()),
                 0);
  }

 private:
  /// One row stays even if it is dead, so that the first chunk's products always start the sums.
  void drop_dead_rows() {
    const index_t* const holes = memory_.upload(row_list(plan_.holes)).data();
    const index_t* const fillers = memory_.upload(row_list(plan_.fillers)).data();
    const index_t moved = std::ssize(plan_.holes);
    memory_.copy(moved, wide_rows(logits), wide_rows(logits), fillers, holes);
    memory_.copy(moved, wide_rows(hidden_), wide_rows(hidden_), fillers, holes);
    memory_.copy(moved, single_rows(rows_), single_rows(rows_), fillers, holes);
    const index_t count = math::max<index_t>(plan_.live, 1);
    logits = {logits.data(), {count, logits.shape()[1]}};
    hidden_ = {hidden_.data(), {count, hidden_.shape()[1]}};
    rows_ = {rows_.data(), {count}};
  }

  template <const auto& Keyword>
  static view<float, space> sum_in(const auto& given) {
    const auto sum = given.template find<Keyword>();
    static_assert(std::is_same_v<decltype(sum.data()), float*>,
                  "calibrant: the gradients of the weight and the bias must hold float");
    if (sum.rank() == 2) return sum;
    return {sum.data(), {sum.shape()[0], 1}, {sum.strides()[0], 1}};
  }

  Backend& on_;
  buffers<Backend>& memory_;
  const head_parts<Product, T, space>& head_;
  view<index_t, space> rows_;
  view<T, space> hidden_;
  backward_plan plan_;
  bool has_sums_ = false;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
