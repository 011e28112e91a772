// Lists of tokens for each row, such as a sampler's support or a teacher's top k.
#pragma once

#include <calibrant/core/span.hpp>
#include <calibrant/detail/logits/forward.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

struct listed_token {
  index_t id;
  /// Its place in the list as that was given.
  index_t place;
};

/// Each row's tokens, sorted by id and without repeats. A masked row's list is empty.
struct token_lists {
  listed_token* entries = nullptr;
  index_t* counts = nullptr;
  index_t width = 0;

  [[nodiscard]] CALIBRANT_HOST_DEVICE listed_token* of(index_t row) const {
    return entries + row * width;
  }
};

struct no_placeholders {
  CALIBRANT_HOST_DEVICE bool operator()(index_t /*row*/, index_t /*place*/) const { return false; }
};

/// States says which rows are `masked`. A negative id is padding, and so is a placeholder.
template <class Id, class States, class Placeholders>
struct sort_list {
  logit_rows<const Id> ids;
  States states;
  vocabulary_part part;
  token_lists lists;
  Placeholders is_placeholder;
  check known;
  check distinct;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    listed_token* const list = lists.of(row);
    index_t count = 0;
    bool ascends = true;
    for (index_t place = 0; place < ids.length && !states[row].masked; ++place) {
      if (is_placeholder(row, place)) continue;
      const auto id = static_cast<index_t>(ids.row(row)[place]);
      if (id >= part.total) known.report(row, place, cause::out_of_range);
      if (!part.knows(id)) continue;
      ascends = ascends && (count == 0 || list[count - 1].id <= id);
      list[count++] = {id, place};
    }
    const auto by_id = [](listed_token one, listed_token other) { return one.id < other.id; };
    if (!ascends) math::sort(span_of<listed_token>(list, count), by_id);
    index_t kept = 0;
    for (index_t i = 0; i < count; ++i) {
      if (kept > 0 && list[i].id == list[kept - 1].id) {
        distinct.report(row, math::max(list[i].place, list[kept - 1].place));
      } else {
        list[kept++] = list[i];
      }
    }
    lists.counts[row] = kept;
  }
};

template <class Id, class States, class Placeholders = no_placeholders>
token_lists sorted_lists(auto& work, const char* name, index_t rows, logit_rows<const Id> ids,
                         States states, vocabulary_part part, bool may_repeat,
                         Placeholders placeholders = {}) {
  const token_lists lists{work.template scratch<listed_token>(rows * ids.length),
                          work.template scratch<index_t>(rows), ids.length};
  const check known =
      work.add_check({name, "an id below the vocabulary's size, or a negative one as padding",
                      "row", "entry", ids.length},
                     rows);
  const check distinct =
      may_repeat
          ? check{}
          : work.add_check({name, "repeats an earlier id", "row", "entry", ids.length}, rows);
  work.for_each(
      rows,
      sort_list<Id, States, Placeholders>{ids, states, part, lists, placeholders, known, distinct},
      32 * ids.length);
  return lists;
}

template <class T>
struct add_listed_support {
  logit_rows<const T> logits;
  token_lists lists;
  logit_reading reading;
  strided<softmax_state> states;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const row_reading read = reading[row];
    double support = -math::infinity();
    for (index_t i = 0; i < lists.counts[row]; ++i) {
      const index_t id = lists.of(row)[i].id;
      if (id != states[row].token && reading.part.holds(id))
        support = log_add(support, read.z_of(logits.row(row)[id - reading.part.first]));
    }
    states[row].support = support;
  }
};

/// Plan gives a listed logit's gradient, from its row, its token and its z.
template <class T, class Plan>
struct plan_listed {
  logit_rows<const T> logits;
  token_lists lists;
  Plan plan;
  float* gradients;

  CALIBRANT_HOST_DEVICE void operator()(index_t task) const {
    const index_t row = task / lists.width;
    if (task % lists.width >= lists.counts[row]) return;
    const listed_token token = lists.entries[task];
    if (!plan.reading.part.holds(token.id)) return;
    const double z = plan.reading[row].z_of(logits.row(row)[token.id - plan.reading.part.first]);
    gradients[task] = static_cast<float>(plan.listed(row, token, z));
  }
};

template <class T>
struct write_listed {
  logit_rows<T> gradient;
  token_lists lists;
  vocabulary_part part;
  const float* gradients;

  CALIBRANT_HOST_DEVICE void operator()(index_t task) const {
    const index_t row = task / lists.width;
    if (task % lists.width >= lists.counts[row]) return;
    const index_t id = lists.entries[task].id;
    if (part.holds(id)) gradient.row(row)[id - part.first] = T(gradients[task]);
  }
};

/// Runs `fill()`, which may write over the logits, and then corrects the listed entries.
template <class T, class Plan>
void with_listed_gradients(auto& work, index_t rows, logit_rows<const T> logits,
                           logit_rows<T> gradient, const token_lists& lists, const Plan& plan,
                           const auto& fill) {
  auto* const gradients = work.template scratch<float>(rows * lists.width);
  work.for_each(rows * lists.width, plan_listed<T, Plan>{logits, lists, plan, gradients}, 64);
  fill();
  work.for_each(rows * lists.width, write_listed<T>{gradient, lists, plan.reading.part, gradients});
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
