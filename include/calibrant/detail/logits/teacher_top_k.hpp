// A teacher that lists its likeliest tokens: each is a bucket, and all the others are one more.
#pragma once

#include <calibrant/detail/logits/teacher_logits.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// Servers write -9999, or a type's lowest value, where they have no log-prob. No model gives that.
template <class Real>
struct top_k_placeholders {
  logit_rows<const Real> logprobs;

  CALIBRANT_HOST_DEVICE bool operator()(index_t row, index_t place) const {
    const double logprob = logprobs.row(row)[place];
    return logprob < -9000 && math::is_finite(logprob);
  }
};

template <class Real>
struct normalize_top_k {
  /// Rounding can take a list's sum to 1 or above, and the tail's log-ratio must stay finite.
  static constexpr double least_tail = 1e-7;
  /// How far from 1 log-probs in bfloat16 can take the sum.
  static constexpr double slack = 0.02;

  logit_rows<const Real> logprobs;
  token_lists lists;
  index_t vocabulary;
  strided<divergence_state> states;
  check valid;
  check listed;
  check adds_up;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    if (states[row].masked != 0) return;
    double sum = 0;
    for (index_t i = 0; i < lists.counts[row]; ++i) {
      const index_t place = lists.of(row)[i].place;
      const double logprob = logprobs.row(row)[place];
      if (!(logprob <= accepts::rounding_slack)) valid.report(row, place, cause_of(logprob));
      sum += math::exp(logprob);
    }
    const bool full = lists.counts[row] == vocabulary;
    if (lists.counts[row] == 0) listed.report(row);
    if (sum > 1 + slack || (full && sum < 1 - slack)) adds_up.report(row);
    const double tail = full ? 0 : math::max(1 - sum, double{least_tail});
    states[row].teacher = {0, math::log(sum + tail)};
    states[row].teacher_tail = math::log(tail / (sum + tail));
  }
};

template <class Real>
struct listed_buckets {
  logit_rows<const Real> logprobs;
  strided<const divergence_state> states;
  any_buckets buckets;

  CALIBRANT_HOST_DEVICE bucket<double> operator()(index_t row, listed_token token, double z) const {
    const divergence_state& state = states[row];
    return buckets(z - state.student.peak - state.student.log_sum,
                   logprobs.row(row)[token.place] - state.teacher.log_sum);
  }
};

/// Sums the tail in the gaps between the listed tokens, where 1 less their sum would cancel.
template <class T>
struct summarize_gaps {
  student_rows<T> student;
  token_lists lists;
  bucket_sums* by_slice;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / student.logits.slices();
    const index_t which = task % student.logits.slices();
    const index_t count = lists.counts[row];
    if (count == 0) return;
    const logit_slice<const T> slice = student.logits.slice(row, which);
    const listed_token* const list = lists.of(row);
    const index_t first = student.reading.part.first + which * student.logits.slice_length;
    index_t next = math::first_where(0, count, [&](index_t i) { return list[i].id >= first; });
    const row_reading read = student.reading[row];
    softmax_state tail;
    for (index_t begin = 0; begin < slice.length; ++next) {
      const index_t end =
          next < count ? math::min(list[next].id - first, slice.length) : slice.length;
      if (end > begin) {
        const capped_slice<T> gap{slice.part(begin, end - begin), read.cap};
        tail.merge_sums(summarize_logits(team, gap, read.scale, math::missing<float>()));
      }
      begin = end + 1;
    }
    team.once([&] { by_slice[task] = {0, 0, tail}; });
  }
};

/// Adds the listed buckets to those of the row's first slice.
template <class T, class Real>
struct compare_listed {
  student_rows<T> student;
  token_lists lists;
  listed_buckets<Real> bucket_of;
  bucket_sums* by_slice;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const vocabulary_part& part = student.reading.part;
    const row_reading read = student.reading[row];
    for (index_t i = 0; i < lists.counts[row]; ++i) {
      const listed_token token = lists.of(row)[i];
      if (!part.holds(token.id)) continue;
      const double z = read.z_of(student.logits.row(row)[token.id - part.first]);
      by_slice[row * student.logits.slices()].add(bucket_of(row, token, z));
    }
  }
};

CALIBRANT_HOST_DEVICE inline bucket<double> tail_bucket(const divergence_state& state,
                                                        any_buckets buckets) {
  return buckets(
      (state.tail.peak - state.student.peak) + (state.tail.log_sum - state.student.log_sum),
      state.teacher_tail);
}

/// A logit of the tail gets the bucket's gradient, times its share of the bucket.
template <class Real, class Upstream>
struct plan_top_k {
  listed_buckets<Real> bucket_of;
  strided<const Upstream> of_values;
  logit_reading reading;
  row_gradient* plans;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const divergence_state& state = bucket_of.states[row];
    const row_reading read = reading[row];
    const double slope = gradient_of(row, tail_bucket(state, bucket_of.buckets)) * read.slope();
    const double share =
        state.tail.log_sum > -math::infinity() ? math::exp(-state.tail.log_sum) : 0;
    plans[row] = {{read.capped_at(state.tail.peak), static_cast<float>(slope * share), 0},
                  0,
                  -1,
                  state.masked != 0};
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double listed(index_t row, listed_token token,
                                                    double z) const {
    return gradient_of(row, bucket_of(row, token, z)) * reading[row].slope_at(z);
  }

  [[nodiscard]] CALIBRANT_HOST_DEVICE double gradient_of(index_t row,
                                                         const bucket<double>& own) const {
    return incoming_gradient(of_values, row) * ln_2 *
           (own.pull - own.p * bucket_of.states[row].pull);
  }
};

template <class Id, class Real>
struct teacher_top_k {
  logit_rows<const Id> tokens;
  logit_rows<const Real> logprobs;

  template <class T, class Mask>
  void compare(auto& work, const student_rows<T>& student, strided<const Mask> /*mask*/,
               strided<divergence_state> states, bucket_sums* by_slice, bool /*sharded*/) const {
    const token_lists lists = sorted(work, student, states.read_only());
    const index_t cost = 64 * lists.width;
    work.for_each(
        student.rows,
        normalize_top_k<Real>{
            logprobs, lists, student.reading.part.total, states,
            work.add_check(
                {"teacher_logprobs", accepts::logprob.description, "row", "entry", lists.width},
                student.rows),
            work.add_check({"teacher_tokens", "lists no token; mask the row", "row"}),
            work.add_check({"teacher_logprobs",
                            "are not part of one distribution, whose sum is within 0.02 of 1",
                            "row"})},
        cost);
    work.for_each_team(student.tasks(), summarize_gaps<T>{student, lists, by_slice},
                       student.cost());
    if (student.logits.length == 0) return;
    work.for_each(student.rows,
                  compare_listed<T, Real>{
                      student, lists, {logprobs, states.read_only(), student.buckets}, by_slice},
                  cost);
  }

  template <class T, class Upstream>
  void differentiate(auto& work, const student_rows<T>& student,
                     strided<const divergence_state> states, strided<const Upstream> of_values,
                     logit_rows<T> gradient) const {
    const plan_top_k<Real, Upstream> plan{{logprobs, states, student.buckets},
                                          of_values,
                                          student.reading,
                                          work.template scratch<row_gradient>(student.rows)};
    work.for_each(student.rows, plan);
    with_listed_gradients(
        work, student.rows, student.logits, gradient, sorted(work, student, states), plan, [&] {
          fill_gradient(work, student.rows, student.logits, gradient, student.reading, plan.plans);
        });
  }

 private:
  token_lists sorted(auto& work, const auto& student,
                     strided<const divergence_state> states) const {
    return sorted_lists(work, "teacher_tokens", student.rows, tokens, states, student.reading.part,
                        false, top_k_placeholders<Real>{logprobs});
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
