// What the engines may reach in a back end, a batch and a group index, and users may not.
#pragma once

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct access {
  template <class Backend>
  static typename Backend::runtime_type& runtime(Backend& on) {
    return on.runtime_;
  }

  static const auto& policy(const auto& part) { return part.policy_; }
  static const auto& sequence(const auto& pipeline) { return pipeline.sequence_; }
  static const auto& table(const auto& index) { return index.table_; }
  static const auto& inputs(const auto& batch) { return batch.inputs_; }
  static auto groups(const auto& batch) { return batch.groups_; }
  static auto shapes(const auto& batch) { return batch.shapes(); }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
