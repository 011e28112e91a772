// A teacher that gives its logits: each token is a bucket.
#pragma once

#include <calibrant/detail/logits/backward.hpp>
#include <calibrant/detail/logits/buckets.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// What a divergence's passes know of the student.
template <class T>
struct student_rows {
  index_t rows;
  /// Without any spare columns.
  logit_rows<const T> logits;
  logit_reading reading;
  any_buckets buckets;

  [[nodiscard]] index_t tasks() const { return rows * logits.slices(); }
  [[nodiscard]] index_t cost() const { return math::min(logits.length, logits.slice_length); }
};

/// In base 2.
struct log_probability {
  float maximum;
  float to_exponent;
  float log_sum;

  CALIBRANT_INLINE log_probability(const normalizer& row, const row_reading& reading)
      : maximum(reading.capped_at(row.peak)),
        to_exponent(reading.scale.to_exponent),
        log_sum(static_cast<float>(row.log_sum * log2_e)) {}

  CALIBRANT_INLINE float operator()(float logit) const {
    return (logit - maximum) * to_exponent - log_sum;
  }
};

template <class Buckets>
struct bucket_terms {
  static constexpr int terms = 2;

  Buckets buckets;
  log_probability student;
  log_probability teacher;

  CALIBRANT_INLINE array<float, terms> operator()(auto arithmetic, float own, float other) const {
    const bucket<float> token = buckets(arithmetic, student(own), teacher(other));
    return {{token.divergence, token.pull}};
  }
};

template <class Buckets>
struct bucket_gradient : bucket_terms<Buckets> {
  float pull;
  float upstream;

  CALIBRANT_INLINE float operator()(auto arithmetic, float own, float other) const {
    const bucket<float> token = this->buckets(arithmetic, this->student(own), this->teacher(other));
    return upstream * (token.pull - token.p * pull);
  }
};

template <class T, class U, class Buckets>
struct slice_pairs {
  student_rows<T> student;
  logit_rows<const U> teacher;
  logit_reading teacher_reading;
  Buckets buckets;
  strided<const divergence_state> states;

  [[nodiscard]] CALIBRANT_INLINE bucket_terms<Buckets> terms(index_t row) const {
    return {buckets, log_probability(states[row].student, student.reading[row]),
            log_probability(states[row].teacher, teacher_reading[row])};
  }
  [[nodiscard]] CALIBRANT_INLINE capped_slice<T> own(index_t row, index_t which) const {
    return {student.logits.slice(row, which), student.reading.common.cap};
  }
  [[nodiscard]] CALIBRANT_INLINE capped_slice<U> other(index_t row, index_t which) const {
    return {teacher.slice(row, which), teacher_reading.common.cap};
  }
};

template <class Pairs>
struct compare_slice {
  Pairs pairs;
  bucket_sums* by_slice;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / pairs.teacher.slices();
    const index_t which = task % pairs.teacher.slices();
    if (pairs.states[row].masked != 0) return;
    const array<double, 2> sums =
        sum_logits(team, pairs.terms(row), pairs.own(row, which), pairs.other(row, which));
    team.once([&] { by_slice[task] = {sums[0], sums[1], {}}; });
  }
};

template <class Pairs, class T, class Real>
struct differentiate_pair {
  Pairs pairs;
  strided<const Real> of_values;
  logit_rows<T> gradient;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t task) const {
    const index_t row = task / gradient.slices();
    const index_t which = task % gradient.slices();
    if (pairs.states[row].masked != 0) return clear_logits(team, gradient.slice(row, which));
    const bucket_gradient<decltype(pairs.buckets)> slope{
        pairs.terms(row), static_cast<float>(pairs.states[row].pull),
        static_cast<float>(incoming_gradient(of_values, row) * ln_2 *
                           pairs.student.reading[row].slope())};
    map_logits(team, slope, gradient.slice(row, which), pairs.own(row, which),
               pairs.other(row, which));
  }
};

/// Keeps a whole row's normalizer. The student's comes first, and starts the state.
struct keep_normalizer {
  const softmax_state* summaries;
  strided<divergence_state> states;
  bool of_teacher;
  completeness check_complete;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    check_complete(row, summaries[row]);
    if (!of_teacher) states[row] = {};
    (of_teacher ? states[row].teacher : states[row].student) = normalizer_of(summaries[row]);
    states[row].masked = summaries[row].masked ? 1 : 0;
  }
};

/// Models pad one vocabulary to different widths. The columns that only one side has are spare:
/// they are left out, which must change next to nothing.
template <class T>
struct check_spare {
  static constexpr double most_share = 1e-3;

  logit_rows<const T> logits;
  logit_reading reading;
  const softmax_state* summaries;
  check negligible;

  CALIBRANT_HOST_DEVICE void operator()(index_t row) const {
    const softmax_state& shared = summaries[row];
    if (shared.masked) return;
    const row_reading read = reading[row];
    const logit_slice<const T> all = logits.row(row);
    const double most = most_share / (1 - most_share) * shared.sum;
    double spare = 0;
    for (index_t i = reading.part.length; i < all.length && spare <= most; ++i)
      spare += math::exp(read.z_of(all[i]) - shared.peak);
    if (!(spare <= most)) negligible.report(row);
  }
};

template <class T>
struct clear_spare {
  logit_rows<T> gradient;
  index_t shared;

  template <class Team>
  CALIBRANT_HOST_DEVICE void operator()(Team team, index_t row) const {
    clear_logits(team, gradient.row(row).part(shared, gradient.length));
  }
};

/// The logits may have spare columns after the reading's part.
template <class T, class Mask>
void normalize_rows(auto& work, bool of_teacher, index_t rows, logit_rows<const T> logits,
                    strided<const Mask> mask, const logit_reading& reading,
                    strided<divergence_state> states, bool sharded) {
  const char* const name = of_teacher ? "teacher_logits" : "logits";
  auto* const summaries = work.template scratch<softmax_state>(rows);
  summarize_rows(work, name, rows, logits.leading(reading.part.length), strided<const index_t>{},
                 mask, strided<const float>{}, reading, {summaries, 1, 1});
  if (sharded) work.merge_across_ranks(summaries, rows);
  work.for_each(rows, keep_normalizer{summaries, states, of_teacher,
                                      completeness(work, reading.part.total, name)});
  if (logits.length == reading.part.length) return;
  const check negligible = work.add_check(
      {name,
       "has NaN, or over 0.001 of its probability, in columns that the other side lacks; the "
       "student and the teacher need one vocabulary, and only its padding may differ",
       "row"});
  work.for_each(rows, check_spare<T>{logits, reading, summaries, negligible},
                64 * (logits.length - reading.part.length));
}

/// A teacher has these two passes.
template <class U>
struct teacher_logits {
  logit_rows<const U> logits;
  logit_reading reading;

  template <class T, class Mask>
  void compare(auto& work, const student_rows<T>& student, strided<const Mask> mask,
               strided<divergence_state> states, bucket_sums* by_slice, bool sharded) const {
    normalize_rows(work, true, student.rows, logits, mask, reading, states, sharded);
    with_pairs(student, states.read_only(), [&]<class Pairs>(const Pairs& pairs) {
      work.for_each_team(student.tasks(), compare_slice<Pairs>{pairs, by_slice},
                         4 * student.cost());
    });
  }

  template <class T, class Real>
  void differentiate(auto& work, const student_rows<T>& student,
                     strided<const divergence_state> states, strided<const Real> of_values,
                     logit_rows<T> gradient) const {
    with_pairs(student, states, [&]<class Pairs>(const Pairs& pairs) {
      work.for_each_team(student.tasks(),
                         differentiate_pair<Pairs, T, Real>{pairs, of_values, gradient},
                         4 * student.cost());
    });
  }

 private:
  template <class T>
  void with_pairs(const student_rows<T>& student, strided<const divergence_state> states,
                  const auto& action) const {
    const logit_rows<const U> shared = logits.leading(student.logits.length);
    if (student.buckets.mixes()) {
      action(slice_pairs<T, U, jsd_buckets<float>>{
          student, shared, reading, jsd_buckets<float>(student.buckets.beta), states});
    } else {
      action(slice_pairs<T, U, kl_buckets>{student, shared, reading, student.buckets.kl(), states});
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
