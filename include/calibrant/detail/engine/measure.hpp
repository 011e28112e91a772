// A call that fills no array, and returns only diagnostics.
#pragma once

#include <calibrant/detail/engine/rollouts.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

CALIBRANT_DETAIL_OUTPUT(no_output, any_shape);

/// Returns the result of `run(context)`, for a batch that has the columns Reads.
template <class Reads, class Backend, class Batch, class Run, class... Outputs>
result<Backend> measure(Backend& on, const Batch& data, const Run& run, const Outputs&... outputs) {
  constexpr bool complete = require_all<typename Batch::inputs_type::names>(Reads{});
  // One that reads no column reports nothing, and so exchanges nothing.
  return jointly(Reads::size > 0 ? access::runtime(on).joined : nullptr, [&] {
    context work(on, data, no_output = view<double, typename Backend::space>{}, outputs...);
    if constexpr (complete) run(work);
    return work.finish();
  });
}

/// `column::prediction` beside `column::label`. A rollout counts if it has both.
struct labelled_predictions {
  using reads = columns<column::prediction, column::label>;

  const double* predictions;
  const double* labels;

  static labelled_predictions load(auto& work) {
    return labelled_predictions{rollout_column<name_of<column::prediction>>(work),
                                rollout_column<name_of<column::label>>(work)};
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE bool counts(index_t row) const {
    return !math::is_missing(predictions[row]) && !math::is_missing(labels[row]);
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
