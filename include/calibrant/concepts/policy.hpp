// What all policies share. A policy is a small, trivially copyable struct whose members are its
// settings. Its functions are const or static, pure, marked CALIBRANT_HOST_DEVICE, and do not
// throw. Any policy may have:
//   using reads = columns<...>             its function's parameters, after those of its shape
//   using reports = notes<...>             and after those, references to what it reports
//   fitted_table<T> table                  see `with_table`
//   void validate() const                  run on the host when a pipeline is built
//   void check_batch(const auto&) const    run on the host at each call, with the batch. It may
//                                          return the words that warn of an unused setting
//   using same_tokens = columns<a, b>      two of its token columns that must line up
//   using logprob_columns = columns<...>   token columns that are refused above 0, unless its
//                                          member `continuous_actions` is true
//   double assumed_discount() const        the `gamma` that whatever adds up its rewards must have
// One that takes a signal is not called where that is missing, unless it has
//   static constexpr bool sees_missing = true
// An estimator or a finisher can then set its notes, but the rollout still gets the advantage 0.
// These constants, if true, keep a policy from following a stage that it would undo or bias:
//   static constexpr bool standardizes     scaling a group's rewards does not change its result
//   static constexpr bool nonlinear        its result is not linear in the reward
// And these mark such a stage:
//   static constexpr bool shared_by_group  a factor whose weight is the same within a group
//   static constexpr bool right_on_average its rewards are noisy, and only their mean is right
#pragma once

#include <memory>
#include <vector>

#include <calibrant/core/batch.hpp>
#include <calibrant/detail/policy/signature.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Fitted values in a back end's memory.
template <class T>
struct fitted_table : group<T> {
  using group<T>::group;
  /// What it holds.
  using value_type = T;
};

/// A policy, with its member `table` filled from `values`. They are copied to the back end once,
/// and shared by all copies of this, so make a new one after a refit.
template <class Policy, class Space>
class with_table {
  using value_type = typename decltype(Policy::table)::value_type;

 public:
  /// Copies `values` to the back end.
  template <back_end Backend>
  with_table(Backend& on, const std::vector<value_type>& values, const Policy& policy)
      : policy_(policy) {
    const std::size_t bytes = values.size() * sizeof(value_type);
    using buffer = typename Backend::runtime_type::buffer;
    const auto copy = std::make_shared<buffer>(detail::access::runtime(on).make_buffer(bytes));
    if (bytes > 0) detail::access::runtime(on).upload(copy->data(), values.data(), bytes);
    policy_.table = {reinterpret_cast<const value_type*>(copy->data()),
                     static_cast<index_t>(values.size())};
    owner_ = copy;
  }

 private:
  friend detail::access;
  Policy policy_;
  std::shared_ptr<const void> owner_;
};

template <class Backend, class Values, class Policy>
with_table(Backend&, const Values&, const Policy&) -> with_table<Policy, typename Backend::space>;

namespace detail {

template <class Policy, class Space>
Space table_space(const with_table<Policy, Space>* part);
void table_space(const void* part);

template <class Part>
using table_space_of = decltype(table_space(static_cast<const Part*>(nullptr)));

/// A part is a policy, or a `with_table` of one.
template <class Part>
const auto& unwrap(const Part& part) {
  if constexpr (std::is_void_v<table_space_of<Part>>) {
    return part;
  } else {
    return access::policy(part);
  }
}

template <class Part>
using policy_of = std::remove_cvref_t<decltype(unwrap(std::declval<const Part&>()))>;

template <class Policy>
inline constexpr bool has_validate = CALIBRANT_DETAIL_HAS_FUNCTION(Policy, validate);
template <class Policy>
inline constexpr bool has_check_batch = CALIBRANT_DETAIL_HAS_FUNCTION(Policy, check_batch);

template <class Part>
void validate(const Part& part) {
  using policy = policy_of<Part>;
  if constexpr (requires(const policy& given) {
                  { given.validate() } -> std::same_as<void>;
                }) {
    unwrap(part).validate();
  } else if constexpr (std::is_class_v<policy>) {
    static_assert(!has_validate<policy>,
                  "calibrant: a policy's `validate` must be const and public, take no argument, "
                  "and return void");
  }
}

}  // namespace detail

/// For the `validate` of a policy that holds another, and passes it no column and no note.
template <class Policy>
void validate_inner(const Policy& policy) {
  static_assert(
      detail::reads_of<Policy>::size + detail::reports_of<Policy>::size == 0 &&
          !detail::has_check_batch<Policy>,
      "calibrant: a policy inside another cannot have `reads`, `reports` or `check_batch`");
  detail::validate(policy);
}

}  // namespace calibrant::inline CALIBRANT_RELEASE
