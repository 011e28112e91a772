// Composes a reward source, calibrators, filters and an estimator at compile time.
#pragma once

#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/concepts/summary.hpp>
#include <calibrant/detail/stages/store.hpp>
#include <calibrant/reward/given.hpp>
#include <calibrant/reward/judge_interval.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// `pipeline(source, calibrators..., filter, estimator, broadcast, whiten)`. Each part may be left
/// out, so one stage can run alone; without an estimator the output is the rewards themselves, or
/// the midpoints of their intervals. A part may be a pipeline. A filter ahead of the source judges
/// `column::reward`.
/// Throws `error` if a setting is out of range, or two stages disagree on the discount.
template <class... Parts>
class pipeline {
  static_assert(sizeof...(Parts) > 0, "calibrant: a pipeline needs a stage");
  using sequence = detail::sequence_for<Parts...>;
  static constexpr bool sound = detail::require_sound<sequence::whole.fault>();

 public:
  /// Takes the stages, in order.
  explicit pipeline(const Parts&... parts) : sequence_(detail::sequence_of(parts...)) {
    if constexpr (sound) static_cast<void>(sequence_.assumed_discount());
  }

  /// Fills `advantages`, which has one value a rollout or, if the last stage works on tokens or
  /// turns, the shape of their columns. Further outputs are named: `output::returns = returns`.
  /// Throws `error` for a wrong shape. On a GPU it enqueues the work and does not wait.
  template <back_end Backend, detail::any_batch Batch, detail::unnamed Advantages, class... Outputs>
  result<Backend> operator()(Backend& on, const Batch& data, Advantages&& advantages,
                             const Outputs&... outputs) const {
    constexpr bool complete =
        detail::require_arguments<Batch, sequence::whole.needs_groups, typename sequence::reads,
                                  detail::outputs_of<sequence>, Outputs...>();
    const detail::keyword<detail::main_output<sequence::whole.gives>> main;
    return detail::jointly(on, [&] {
      detail::context work(on, data, main = std::forward<Advantages>(advantages), outputs...);
      // The condition keeps the compiler's report to the one sentence that explains it.
      if constexpr (sound && complete && decltype(work)::is_well_typed) {
        detail::refuse_unread_rewards<sequence>(work);
        detail::store<!sequence::whole.estimates>(
            work, sequence_.template run<detail::nesting::outermost>(work, {}));
      }
      return work.finish();
    });
  }

  /// Waits for the work, and returns the advantages as a new array like the batch's own: with the
  /// library, shape and storage order of its first column by rollout, token or turn. It holds
  /// double if the token columns do, or if there are none and another column does, and else float.
  template <back_end Backend, detail::any_batch Batch, class... Names, class... Views>
  [[nodiscard]] auto operator()(Backend& on, const Batch& data,
                                const detail::binding<Names, Views>&... outputs) const {
    using extent = typename detail::main_output<sequence::whole.gives>::extent;
    return detail::into_new_array<extent>(*this, on, data, outputs...);
  }

  /// Only tells a caller who passes a bare array what to write.
  template <back_end Backend, class Array, class... Rest>
  requires(!detail::any_batch<Array>) result<Backend>
  operator()(Backend& /*on*/, const Array& /*data*/, Rest&&... /*rest*/) const {
    static_assert(detail::any_batch<Array>,
                  "calibrant: a call takes its arrays in a batch, as in batch(column::reward = x)");
    __builtin_unreachable();
  }

 private:
  friend detail::access;
  sequence sequence_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
