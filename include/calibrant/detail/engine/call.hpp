// One call on a back end: its scratch memory, launches, checks and diagnostics.
//
// A back end's runtime supplies only these; every engine is written once on top of them.
//   begin_call(), end_call()         a cleared report, and a receipt for it
//   scratch(bytes), make_buffer()    memory for this call, and memory to keep
//   for_head()                       the buffers that an output head has kept
//   upload(to, from, bytes)          from the host, complete on return
//   download(to, from, bytes)        to the host, after all earlier work
//   launch(n, work, guard, f)         f(i) for each i below n
//   launch_teams(n, work, guard, f)   f(team, i), where a team is a CPU core's lanes or a warp
//   sort(keys, n, less)
#pragma once

#include <cstddef>
#include <type_traits>

#include <calibrant/core/adapter.hpp>
#include <calibrant/core/result.hpp>
#include <calibrant/detail/base/access.hpp>
#include <calibrant/detail/base/communicator.hpp>
#include <calibrant/detail/engine/diagnostic_terms.hpp>
#include <calibrant/detail/engine/merge.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// The values of all ranks in their order, of which this rank's start at `first_own`.
template <class T>
struct gathered {
  T* values;
  index_t count;
  index_t first_own;
  std::size_t fingerprint = 0;
};

template <class Backend>
class call {
 public:
  static constexpr index_t scan_part_length = Backend::runtime_type::scan_part_length;

  explicit call(Backend& on) : runtime_(access::runtime(on)), report_(runtime_.begin_call()) {}

  /// Uninitialised, and valid until the next call on this back end.
  template <class T>
  T* scratch(index_t count) {
    static_assert(std::is_trivially_copyable_v<T>);
    return static_cast<T*>(runtime_.scratch(static_cast<std::size_t>(count) * sizeof(T)));
  }

  /// Declares a check for the next launch. Of two faults, the earlier check's is reported.
  __attribute__((noinline)) check add_check(check_text text, index_t rows = 1) {
    text.width = math::max<index_t>(text.width, 1);
    if (ledger_.check_count == max_checks) fail("a call has at most ", max_checks, " checks");
    if (rows > (index_t{1} << position_bits) / text.width) {
      fail(text.argument, " is too large: ", rows, " rows of up to ", text.width, " values");
    }
    ledger_.checks[ledger_.check_count] = text;
    return {&report_->status, static_cast<status_word>(ledger_.check_count++), text.width};
  }

  __attribute__((noinline)) void add_diagnostic(const char* name, diagnostic_terms terms,
                                                diagnostic_kind kind = diagnostic_kind::mean,
                                                advice warning = {}) {
    const int entry = ledger_.diagnostic_count;
    if (entry == diagnostics::capacity) fail("a call reports at most ", entry, " diagnostics");
    int times = 1;
    for (int i = 0; i < entry; ++i) times += std::string_view(name) == given_names_[i] ? 1 : 0;
    given_names_[entry] = name;
    ledger_.names[entry] = times == 1 ? name : lasting_name(name, message("_", times));
    ledger_.kinds[entry] = kind;
    ledger_.warnings[entry] = warning;
    terms_.stats[entry] = terms;
    most_terms_ = math::max(most_terms_, terms.count);
    ++ledger_.diagnostic_count;
  }

  __attribute__((noinline)) mean_terms add_mean(const char* name, index_t items,
                                                advice warning = {}) {
    double* const records = scratch<double>(2 * items);
    add_diagnostic(name, {records, items, 2, 0, 1}, diagnostic_kind::mean, warning);
    return {records};
  }

  /// For a diagnostic that every rank works out alike, and that must count once.
  mean_terms add_shared_mean(const char* name, index_t items, advice warning = {}) {
    const mean_terms records = add_mean(name, items, warning);
    if (spans_ranks() && runtime_.joined->rank() > 0)
      terms_.stats[ledger_.diagnostic_count - 1].count = 0;
    return records;
  }

  /// Runs a pass that would repeat another's diagnostics.
  void without_diagnostics(const auto& pass) {
    const int count = ledger_.diagnostic_count;
    pass();
    ledger_.diagnostic_count = count;
  }

  /// Takes the words of a policy's warning, or null.
  void note_unused_settings(const char* words) {
    if (ledger_.unused_settings == nullptr) ledger_.unused_settings = words;
  }

  [[nodiscard]] bool spans_ranks() const { return runtime_.joined != nullptr; }

  /// The ranks, if there are any, must all state this before their next exchange.
  template <class... Parts>
  void agree_on(std::string_view name, Parts... value) const {
    if (spans_ranks()) runtime_.joined->agree_on(name, message(std::string_view(), value...));
  }

  /// The ranks must agree on the type Method, and on each setting that `validate()` checks.
  template <class Method>
  void agree_on_method(const auto& validate) const {
    if (!spans_ranks()) return;
    agree_on(type_name<Method>());
    const shared_settings stated(runtime_.joined);
    validate();
  }

  /// Waits for the work so far, and throws if its data was bad. Only if the call `spans_ranks`.
  template <class T>
  gathered<T> gather(const T* values, index_t count) {
    agree_on("the size of an exchanged value", sizeof(T));
    const gathered<char> bytes = gather_bytes(values, static_cast<std::size_t>(count) * sizeof(T));
    constexpr auto size = static_cast<index_t>(sizeof(T));
    return gathered<T>{reinterpret_cast<T*>(bytes.values), bytes.count / size,
                       bytes.first_own / size, bytes.fingerprint};
  }

  /// Merges each of `values` with its like on the other ranks, if there are any.
  template <class T>
  void merge_across_ranks(T* values, index_t count) {
    if (!spans_ranks()) return;
    agree_on("the number of values to merge", count);
    const gathered<T> all = gather(values, count);
    for_each(count, merge_ranks<T>{all.values, count, all.count, values});
  }

  /// `work` is the rough cost of one item, in elements touched: it decides when threads pay.
  template <class Kernel>
  void for_each(index_t count, const Kernel& kernel, index_t work = 8) {
    const launch_guard entry = next_guard();
    if (count > 0) runtime_.launch(count, work, entry, kernel);
  }

  template <class Kernel>
  void for_each_team(index_t count, const Kernel& kernel, index_t work) {
    const launch_guard entry = next_guard();
    if (count > 0) runtime_.launch_teams(count, work, entry, kernel);
  }

  /// Runs even after a fault, when the keys may be unwritten: `less` must order any bits.
  template <class Key, class Less>
  void sort(Key* keys, index_t count, const Less& less) {
    if (count > 1) runtime_.sort(keys, count, less);
  }

  /// merged[k] = the merge of load(k, 0) ... load(k, items - 1), over all ranks, in an order fixed
  /// by `items`.
  template <class T, class Load>
  void merge_lists(index_t lists, index_t items, const Load& load, T* merged) {
    constexpr index_t chunk = 1024;
    const index_t chunks = math::clamp<index_t>(divide_up(items, chunk), 1, chunk);
    T* const partials = chunks == 1 ? merged : scratch<T>(lists * chunks);
    for_each_team(lists * chunks, merge_chunk<T, Load>{load, items, chunks, partials},
                  items / chunks);
    if (chunks > 1) {
      for_each_team(lists, merge_chunk<T, load_partial<T>>{{partials, chunks}, chunks, 1, merged},
                    chunks);
    }
    if (lists > 0) merge_across_ranks(merged, lists);
  }

  /// The same for one list.
  template <class Load>
  const auto* merged(index_t items, const Load& load) {
    auto* const total = scratch<decltype(load(0, 0))>(1);
    merge_lists(1, items, load, total);
    return total;
  }

  result<Backend> finish() {
    if (spans_ranks() && ledger_.diagnostic_count > 0) agree_on_diagnostics();
    merge_lists(ledger_.diagnostic_count, divide_up(most_terms_, load_diagnostic_terms::run),
                terms_, &report_->stats[0]);
    return {ledger_, runtime_.end_call()};
  }

 private:
  __attribute__((cold, noinline)) void agree_on_diagnostics() const {
    std::string names = ledger_.names[0];
    for (int i = 1; i < ledger_.diagnostic_count; ++i) names += message(" ", ledger_.names[i]);
    agree_on("the diagnostics, which follow the columns that are given", std::string_view(names));
  }

  __attribute__((cold, noinline)) gathered<char> gather_bytes(const void* values,
                                                              std::size_t bytes) {
    status_word status = no_fault;
    runtime_.download(&status, &report_->status, sizeof status);
    if (status != no_fault) throw_fault(status, ledger_.checks);
    std::string own(bytes, '\0');
    if (bytes > 0) runtime_.download(own.data(), values, bytes);
    const exchanged all = runtime_.joined->exchange(own);
    const auto size = static_cast<index_t>(all.bytes.size());
    const gathered<char> joined{scratch<char>(size), size, all.first_own,
                                std::hash<std::string>{}(all.bytes)};
    if (size > 0) runtime_.upload(joined.values, all.bytes.data(), all.bytes.size());
    return joined;
  }

  launch_guard next_guard() {
    const launch_guard entry{&report_->status, static_cast<status_word>(checks_launched_)
                                                   << check_shift};
    checks_launched_ = ledger_.check_count;
    return entry;
  }

  typename Backend::runtime_type& runtime_;
  report* report_;
  ledger ledger_{};
  const char* given_names_[diagnostics::capacity];
  load_diagnostic_terms terms_{};
  index_t most_terms_ = 0;
  int checks_launched_ = 0;
};

template <back_end Backend, class Call>
auto jointly(Backend& on, const Call& call) {
  return jointly(access::runtime(on).joined, call);
}

/// One value for each row, as a kernel holds it. A matrix is counted in row-major order, whatever
/// its strides. A null `data` is an argument that was not given.
template <class T>
struct strided {
  T* data = nullptr;
  index_t inner_size = 1;
  index_t outer_stride = 0;
  index_t inner_stride = 0;

  CALIBRANT_HOST_DEVICE T& operator[](index_t row) const {
    if (inner_size == 1) return data[row * outer_stride];
    return data[row / inner_size * outer_stride + row % inner_size * inner_stride];
  }

  [[nodiscard]] strided<const T> read_only() const {
    return {data, inner_size, outer_stride, inner_stride};
  }
};

/// Takes all dimensions but the last `skipped` as the rows.
template <class T, class Space>
strided<T> as_strided(const view<T, Space>& array, int skipped = 0) {
  if (array.rank() - skipped <= 1) return {array.data(), 1, array.strides()[0], 0};
  return {array.data(), array.shape()[1], array.strides()[0], array.strides()[1]};
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
