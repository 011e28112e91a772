// What a rank sends in one exchange, and what all ranks conclude from what they receive.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

#include <calibrant/core/error.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct envelope {
  enum class kind : char { data, failed_call, finished_block, failed_block };

  struct position {
    kind type;
    /// The calls of this block so far, and the errors that were thrown between them.
    index_t step;
    index_t stray_errors;
  };

  position at{};
  std::string_view last_stray_error;
  /// Lines of a name, a tab and a value.
  std::string_view statements;
  /// The data, or the cause of a failure.
  std::string_view content;

  [[nodiscard]] std::string seal() const {
    const index_t words[] = {static_cast<index_t>(at.type), at.step, at.stray_errors};
    std::string bytes(reinterpret_cast<const char*>(words), sizeof words);
    (bytes += last_stray_error) += '\0';
    (bytes += statements) += '\0';
    return bytes += content;
  }

  static envelope open(std::string_view bytes) {
    index_t words[3];
    if (bytes.size() < sizeof words + 2 || bytes[0] > static_cast<char>(kind::failed_block))
      fail("all_gather gave bytes that are not Calibrant's; is another exchange under way?");
    std::memcpy(words, bytes.data(), sizeof words);
    bytes.remove_prefix(sizeof words);
    // Braces evaluate in order.
    return {{static_cast<kind>(words[0]), words[1], words[2]},
            take_until('\0', bytes),
            take_until('\0', bytes),
            bytes};
  }

  static std::string_view take_until(char end, std::string_view& text) {
    const std::string_view taken = text.substr(0, text.find(end));
    text.remove_prefix(std::min(taken.size() + 1, text.size()));
    return taken;
  }

  [[nodiscard]] bool ends_block() const { return at.type >= kind::finished_block; }
};

/// How much fails, and why. It is the same on every rank, since all see the same envelopes.
struct verdict {
  enum class reach { nothing, call, rest_of_block, whole_block };

  reach fails = reach::nothing;
  std::string cause{};
};

inline constexpr const char* calls_differ = "the ranks did not all make the same calls: ";

/// Names that differ mean that the ranks are out of step. Values that differ fail only this call.
inline verdict compare_statements(const std::vector<envelope>& all) {
  verdict found;
  for (std::size_t rank = 1; rank < all.size(); ++rank) {
    std::string_view rest[] = {all[0].statements, all[rank].statements};
    while (rest[0] != rest[1]) {
      std::string_view value[2];
      std::string_view name[2];
      for (int side = 0; side < 2; ++side) {
        value[side] = envelope::take_until('\n', rest[side]);
        name[side] = value[side].empty() ? "nothing" : envelope::take_until('\t', value[side]);
      }
      if (name[0] != name[1]) {
        return {verdict::reach::rest_of_block, message(calls_differ, "rank 0 has ", name[0],
                                                       " where rank ", rank, " has ", name[1])};
      }
      if (value[0] != value[1] && found.cause.empty()) {
        found = {verdict::reach::call, message("the ranks disagree on ", name[0], ": rank 0 has ",
                                               value[0], ", but rank ", rank, " has ", value[1])};
      }
    }
  }
  return found;
}

inline verdict judge_exchange(const std::vector<envelope>& all) {
  using kind = envelope::kind;
  using reach = verdict::reach;
  const auto first_that = [&](const auto& holds) {
    return static_cast<std::size_t>(std::find_if(all.begin(), all.end(), holds) - all.begin());
  };
  const auto failure = [&](kind type, reach fails) {
    const std::size_t rank = first_that([&](const envelope& each) { return each.at.type == type; });
    if (rank == all.size()) return verdict{};
    return verdict{fails, message("rank ", rank, " failed: ", all[rank].content)};
  };

  if (verdict left = failure(kind::failed_block, reach::whole_block); !left.cause.empty())
    return left;
  const std::size_t calling = first_that([](const envelope& each) { return !each.ends_block(); });
  if (calling == all.size()) return {};
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    if (all[rank].at.stray_errors == all[calling].at.stray_errors) continue;
    const std::size_t ahead =
        all[rank].at.stray_errors > all[calling].at.stray_errors ? rank : calling;
    return {reach::rest_of_block, message("rank ", ahead, " failed between calls, and may have ",
                                          "skipped one: ", all[ahead].last_stray_error)};
  }
  for (std::size_t rank = 0; rank < all.size(); ++rank) {
    const envelope::position other = all[rank].at;
    if (!all[rank].ends_block() && other.step == all[calling].at.step) continue;
    return {
        reach::whole_block,
        message(calls_differ, "rank ", calling, " is in call ", all[calling].at.step,
                " of this block, but rank ", rank,
                all[rank].ends_block() ? " has left it after call " : " is in call ", other.step)};
  }
  const verdict failed = failure(kind::failed_call, reach::call);
  return failed.cause.empty() ? compare_statements(all) : failed;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
