// A teacher that gives its logits: each token is a bucket.
#pragma once

#include <calibrant/detail/logits/backward.hpp>
#include <calibrant/detail/logits/buckets.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

/// What a divergence's passes know of the student.
template <class T>
struct student_rows {
  index_t rows;
  logit_rows<const T> logits;
  logit_reading reading;
  any_buckets buckets;

  [[nodiscard]] index_t tasks() const { return rows * logits.slices(); }
  [[nodiscard]] index_t cost() const { return math::min(logits.length, logits.slice_length); }
};

struct log_probability {
  float maximum;
  float to_z;
  float log_sum;

  CALIBRANT_INLINE log_probability(const normalizer& row, const logit_reading& reading)
      : maximum(reading.capped_at(row.peak)),
        to_z(static_cast<float>(1 / reading.temperature())),
        log_sum(static_cast<float>(row.log_sum)) {}

  CALIBRANT_INLINE float operator()(float logit) const {
    return (logit - maximum) * to_z - log_sum;
  }
};

template <class Buckets>
struct bucket_terms {
  Buckets buckets;
  log_probability student;
  log_probability teacher;

  CALIBRANT_INLINE logit_terms<float> operator()(float own, float other) const {
    const bucket<float> token = buckets(student(own), teacher(other));
    return {{token.divergence, token.pull, 0}};
  }
};

template <class Buckets>
struct bucket_gradient : bucket_terms<Buckets> {
  float pull;
  float upstream;

  CALIBRANT_INLINE float operator()(float own, float other) const {
    const bucket<float> token = this->buckets(this->student(own), this->teacher(other));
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
    return {buckets, log_probability(states[row].student, student.reading),
            log_probability(states[row].teacher, teacher_reading)};
  }
  [[nodiscard]] CALIBRANT_INLINE capped_slice<T> own(index_t row, index_t which) const {
    return {student.logits.slice(row, which), student.reading.cap};
  }
  [[nodiscard]] CALIBRANT_INLINE capped_slice<U> other(index_t row, index_t which) const {
    return {teacher.slice(row, which), teacher_reading.cap};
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
    const logit_terms<double> sums =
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
        static_cast<float>(incoming_gradient(of_values, row) /
                           pairs.student.reading.temperature())};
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

template <class T, class Mask>
void normalize_rows(auto& work, bool of_teacher, index_t rows, logit_rows<const T> logits,
                    strided<const Mask> mask, const logit_reading& reading,
                    strided<divergence_state> states, bool sharded) {
  const char* const name = of_teacher ? "teacher_logits" : "logits";
  auto* const summaries = work.template scratch<softmax_state>(rows);
  summarize_rows(work, name, rows, logits, strided<const index_t>{}, mask, strided<const float>{},
                 reading, {summaries, 1, 1});
  if (sharded) work.merge_across_ranks(summaries, rows);
  work.for_each(rows, keep_normalizer{summaries, states, of_teacher,
                                      completeness(work, reading.part.total, name)});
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
    if (student.buckets.mixes()) {
      action(
          slice_pairs<T, U, jsd_buckets>{student, logits, reading, student.buckets.jsd(), states});
    } else {
      action(slice_pairs<T, U, kl_buckets>{student, logits, reading, student.buckets.kl(), states});
    }
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
