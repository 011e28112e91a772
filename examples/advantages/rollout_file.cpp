#include "rollout_file.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <map>
#include <utility>

#include "id_numbers.hpp"
#include "input_error.hpp"
#include "limits.hpp"
#include "read_file.hpp"
#include "record_splitter.hpp"

namespace advantages {
namespace {

using kind = field::kind;

bool is_flag(double value) {
  return value == 0 || value == 1;
}

template <class T, class Convert>
void append(lists<T>& packed, const std::vector<double>& items, const Convert& convert) {
  for (std::size_t i = 0; i < items.size(); ++i) {
    packed.values.push_back(convert(items[i], static_cast<std::int64_t>(i)));
  }
  packed.offsets.push_back(static_cast<std::int64_t>(packed.values.size()));
}

}  // namespace

rollout_file rollout_file::read(const std::string& path) {
  if (path != "-") return {path, [&](const reader& take) { read_file(path, take); }};
  return {"standard input", [](const reader& take) { read_stream(stdin, "standard input", take); }};
}

rollout_file::rollout_file(const std::string& name,
                           const std::function<void(const reader&)>& pieces)
    : name_(name + ", ") {
  record_splitter splitter([this](std::string_view json, std::string place) {
    records_.push_back(parse_record(json, std::move(place)));
  });
  const auto naming_the_file = [this](const auto& action) {
    try {
      action();
    } catch (const input_error& fault) {
      refuse(name_, fault.what());
    }
  };
  pieces([&](std::string_view piece) { naming_the_file([&] { splitter.feed(piece); }); });
  naming_the_file([&] { splitter.finish(); });
  if (records_.empty()) refuse(name, " holds no rollouts");
}

rollout_file rollout_file::select(const std::vector<std::size_t>& rows) const {
  rollout_file part;
  part.name_ = name_;
  for (const std::size_t row : rows) part.records_.push_back(records_[row]);
  return part;
}

void rollout_file::refuse_at(std::size_t row, std::string_view name, std::int64_t item,
                             std::string_view cause) const {
  refuse(name_, records_[row].place, ", ", name, item >= 0 ? join("[", item, "]") : "", ": ",
         cause);
}

const field* rollout_file::find(std::size_t row, std::string_view name) const {
  const auto entry = records_[row].fields.find(name);
  if (entry == records_[row].fields.end()) return nullptr;
  if (!entry->second.fault.empty()) refuse_at(row, name, -1, entry->second.fault);
  return &entry->second;
}

const field& rollout_file::get(std::size_t row, std::string_view name, kind type) const {
  const field* found = find(row, name);
  if (found == nullptr) refuse_at(row, name, -1, join("is absent; expected ", describe(type)));
  if (found->type != type && !(found->type == kind::boolean && type == kind::number)) {
    refuse_at(row, name, -1, join("is ", describe(found->type), "; expected ", describe(type)));
  }
  return *found;
}

bool rollout_file::has(std::size_t row, std::string_view name) const {
  const field* found = find(row, name);
  return found != nullptr && found->type != kind::null;
}

bool rollout_file::has(std::string_view name) const {
  for (std::size_t row = 0; row < size(); ++row) {
    if (has(row, name)) return true;
  }
  return false;
}

bool rollout_file::mentions(std::string_view name) const {
  return std::any_of(records_.begin(), records_.end(), [&](const record& line) {
    const auto entry = line.fields.find(name);
    return entry != line.fields.end() && entry->second.type != kind::null;
  });
}

std::vector<std::int64_t> rollout_file::groups() const {
  id_numbers names(*this);
  std::vector<std::int64_t> ids(size());
  for (std::size_t row = 0; row < size(); ++row) ids[row] = names(row, "group");
  const std::vector<std::int64_t> ranks = names.ranks();
  for (std::int64_t& id : ids) id = ranks[static_cast<std::size_t>(id)];
  return ids;
}

std::vector<std::int64_t> rollout_file::paired_groups() const {
  std::vector<std::int64_t> ids = groups();
  std::vector<std::size_t> sizes(size());
  for (std::size_t row = 0; row < size(); ++row) {
    if (++sizes[static_cast<std::size_t>(ids[row])] <= limits::paired_group) continue;
    refuse_at(row, "group", -1,
              join("has more rollouts than the limit of ", limits::paired_group,
                   " for a recipe that compares them in pairs"));
  }
  return ids;
}

std::vector<std::int64_t> rollout_file::episodes() const {
  id_numbers names(*this);
  std::vector<std::int64_t> ids(size());
  for (std::size_t row = 0; row < size(); ++row)
    ids[row] = has(row, "episode") ? names(row, "episode") : -1 - static_cast<std::int64_t>(row);
  return ids;
}

double rollout_file::number(std::size_t row, std::string_view name) const {
  return get(row, name, kind::number).number;
}

std::vector<double> rollout_file::numbers(std::string_view name) const {
  std::vector<double> values(size());
  for (std::size_t row = 0; row < size(); ++row) values[row] = number(row, name);
  return values;
}

std::vector<double> rollout_file::numbers_or(std::string_view name, double absent) const {
  std::vector<double> values(size(), absent);
  for (std::size_t row = 0; row < size(); ++row) {
    if (find(row, name) != nullptr) values[row] = has(row, name) ? number(row, name) : std::nan("");
  }
  return values;
}

std::vector<double> rollout_file::numbers_or_missing(std::string_view name) const {
  for (std::size_t row = 0; row < size(); ++row) {
    if (find(row, name) != nullptr) return numbers_or(name, std::nan(""));
  }
  refuse_at(0, name, -1, "is absent, here and on every other line");
}

std::vector<std::size_t> rollout_file::rows_with(std::string_view name,
                                                 std::string_view unless) const {
  std::vector<std::size_t> rows;
  for (std::size_t row = 0; row < size(); ++row) {
    if (has(row, name)) rows.push_back(row);
    if (find(row, name) != nullptr || (!unless.empty() && has(row, unless))) continue;
    refuse_at(row, name, -1, "is absent; write null if there is none");
  }
  return rows;
}

std::vector<double> rollout_file::numbers_unless(std::string_view name,
                                                 std::string_view unless) const {
  std::vector<double> values(size(), std::nan(""));
  for (const std::size_t row : rows_with(name, unless)) values[row] = number(row, name);
  return values;
}

std::vector<std::vector<double>> rollout_file::states() const {
  std::vector<std::vector<double>> all(size());
  for (std::size_t row = 0; row < size(); ++row) all[row] = list(row, "state", {});
  return all;
}

std::vector<double> rollout_file::flags(std::string_view name) const {
  std::vector<double> values = numbers(name);
  for (std::size_t row = 0; row < size(); ++row) {
    if (!is_flag(values[row])) refuse_at(row, name, -1, "is not 0, 1, true or false");
  }
  return values;
}

std::vector<double> rollout_file::group_numbers(std::string_view name) const {
  std::vector<double> values = numbers(name);
  std::map<std::int64_t, std::size_t> first_rows;
  const std::vector<std::int64_t> ids = groups();
  for (std::size_t row = 0; row < size(); ++row) {
    const std::size_t first = first_rows.try_emplace(ids[row], row).first->second;
    if (values[row] == values[first]) continue;
    refuse_at(row, name, -1, join("differs from ", records_[first].place, ", in the same group"));
  }
  return values;
}

const std::vector<double>& rollout_file::list(std::size_t row, std::string_view name,
                                              std::string_view like) const {
  const field& found = get(row, name, kind::list);
  if (found.first_other >= 0) {
    refuse_at(row, name, found.first_other,
              join("is ", describe(found.other_type), "; expected a number"));
  }
  const std::size_t length =
      like.empty() ? found.numbers.size() : get(row, like, kind::list).numbers.size();
  if (found.numbers.size() != length) {
    refuse_at(row, name, -1,
              join("has ", found.numbers.size(), " values, but ", like, " has ", length));
  }
  return found.numbers;
}

lists<double> rollout_file::number_lists(std::string_view name, std::string_view like) const {
  lists<double> packed;
  for (std::size_t row = 0; row < size(); ++row) {
    append(packed, list(row, name, like), [](double value, std::int64_t) { return value; });
  }
  return packed;
}

lists<std::uint8_t> rollout_file::mask(std::string_view like) const {
  lists<std::uint8_t> packed;
  for (std::size_t row = 0; row < size(); ++row) {
    const bool given = has(row, "mask");
    append(packed, given ? list(row, "mask", like) : list(row, like, {}),
           [&](double value, std::int64_t item) {
             if (given && !(std::isfinite(value) && value >= 0 && value == std::floor(value)))
               refuse_at(row, "mask", item, "is not true, false or a whole number from 0");
             return static_cast<std::uint8_t>(!given || value != 0);
           });
  }
  return packed;
}

lists<std::int64_t> rollout_file::integer_lists(std::string_view name) const {
  lists<std::int64_t> packed;
  for (std::size_t row = 0; row < size(); ++row) {
    append(packed, list(row, name, {}), [&](double value, std::int64_t item) -> std::int64_t {
      if (std::isnan(value)) return -1;
      if (value != std::trunc(value) || std::abs(value) >= 0x1p53) {
        refuse_at(row, name, item, "is not an integer");
      }
      return static_cast<std::int64_t>(value);
    });
  }
  return packed;
}

}  // namespace advantages
