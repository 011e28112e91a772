// Keeps the ranks of one `across` block in step. A rank that fails sends one more envelope, which
// meets whichever exchange the others have reached, so none is left waiting.
#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <calibrant/core/view.hpp>
#include <calibrant/detail/ranks/envelope.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

class exchanges final : public communicator {
  using kind = envelope::kind;
  using reach = verdict::reach;

 public:
  template <class Ranks, class Space = host_memory>
  explicit exchanges(Ranks* ranks, std::type_identity<Space> /*space*/ = {})
      : communicator(static_cast<std::size_t>(ranks->rank())),
        ranks_(ranks),
        all_gather_([](const void* erased, std::string_view bytes) {
          return static_cast<Ranks*>(const_cast<void*>(erased))->all_gather(bytes);
        }) {
    if constexpr (requires(view<float, Space> values) { ranks->add_up(values); }) {
      add_up_ = [](const void* erased, float* values, index_t count) {
        static_cast<Ranks*>(const_cast<void*>(erased))->add_up(view<float, Space>(values, {count}));
      };
    }
  }

  void begin_call() override {
    failure_is_known_ = false;
    if (depth_++ > 0) return;
    ++step_;
    count_stray_errors();
  }

  void end_call(const char* failure) override {
    --depth_;
    if (failure != nullptr && !std::exchange(failure_is_known_, true) && !stopped())
      send(kind::failed_call, failure);
    statements_.clear();
    errors_seen_ = errors_of_thread.count;
  }

  void agree_on(std::string_view name, std::string_view value) override {
    statements_ += message(name, "\t", value, "\n");
  }

  [[nodiscard]] exchanged exchange(std::string_view bytes) override {
    failure_is_known_ = true;  // unless all goes well
    if (stopped()) fail("this `across` block has stopped, since ", latest_.cause);
    exchanged all = send(kind::data, bytes);
    if (latest_.fails != reach::nothing) fail(latest_.cause);
    failure_is_known_ = false;
    return all;
  }

  [[nodiscard]] bool add_up(float* values, index_t count) override {
    if (add_up_ == nullptr) return false;
    agree_on("the number of values to add up", message(count));
    static_cast<void>(exchange({}));  // so that no rank waits for one that has failed
    add_up_(ranks_, values, count);
    return true;
  }

  /// `failure` is null if the block went well on this rank. Then it throws if it did not on all.
  void end_block(const char* failure) {
    const bool has_caught_error = count_stray_errors();
    const bool was_stopped = stopped();
    if (!was_stopped)
      send(failure == nullptr ? kind::finished_block : kind::failed_block,
           failure == nullptr ? "" : failure);
    const bool is_news = !was_stopped && stopped() && !has_caught_error;
    if (failure == nullptr && (latest_.fails == reach::whole_block || is_news)) fail(latest_.cause);
  }

 private:
  /// Ranks that are out of step cannot tell which calls belong together, so they exchange no more.
  [[nodiscard]] bool stopped() const { return latest_.fails > reach::call; }

  bool count_stray_errors() {
    const index_t added =
        errors_of_thread.count - std::exchange(errors_seen_, errors_of_thread.count);
    if (added > 0) last_stray_error_ = errors_of_thread.last;
    stray_errors_ += added;
    return added > 0;
  }

  exchanged send(kind type, std::string_view content) {
    const envelope own{{type, step_, stray_errors_}, last_stray_error_, statements_, content};
    latest_ = {reach::whole_block, "an exchange between the ranks failed"};
    const std::vector<std::string> received = all_gather_(ranks_, own.seal());
    statements_.clear();
    std::vector<envelope> opened;
    exchanged all;
    for (const std::string& bytes : received) {
      if (opened.size() == rank()) all.first_own = static_cast<index_t>(all.bytes.size());
      all.bytes += opened.emplace_back(envelope::open(bytes)).content;
    }
    if (rank() >= opened.size())
      fail("this is rank ", rank(), ", but all_gather gave ", opened.size(), " messages");
    latest_ = judge_exchange(opened);
    return all;
  }

  const void* ranks_;
  std::vector<std::string> (*all_gather_)(const void*, std::string_view);
  void (*add_up_)(const void*, float*, index_t) = nullptr;
  std::string statements_;
  verdict latest_;
  int depth_ = 0;
  index_t step_ = 0;
  /// Whether the other ranks have heard of the failure that is now unwinding.
  bool failure_is_known_ = false;
  index_t errors_seen_ = errors_of_thread.count;
  index_t stray_errors_ = 0;
  std::string last_stray_error_;
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
