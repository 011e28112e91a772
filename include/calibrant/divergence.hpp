// How far a student's distribution is from a teacher's, for each row of logits, and its gradient.
#pragma once

#include <calibrant/detail/backend/cpu/logit_functions.hpp>
#include <calibrant/detail/engine/call.hpp>
#include <calibrant/detail/logits/arguments.hpp>
#include <calibrant/detail/logits/divergence_rows.hpp>

namespace calibrant::inline CALIBRANT_RELEASE {

/// Which divergence to take, of the student's p and the teacher's q. `forward_kl` is KL(q ‖ p), and
/// `reverse_kl` is KL(p ‖ q). With m = βq + (1 − β)p, `jsd` is (arXiv 2306.13649):
///   D = β KL(q ‖ m) + (1 − β) KL(p ‖ m)
enum class divergence_kind { forward_kl = 1, reverse_kl, jsd };

/// A teacher's likeliest tokens and their log-probs, with the rows' shape and one more dimension.
/// A negative id is padding. Each token is a bucket, and all others together are one more.
template <class Tokens, class Logprobs>
struct top_k {
  /// A view of the ids.
  Tokens tokens;
  /// A view of their log-probs.
  Logprobs logprobs;

  /// Copies neither array.
  template <class Ids, class Values>
  top_k(Ids&& ids, Values&& values)
      : tokens(detail::as_input(std::forward<Ids>(ids))),
        logprobs(detail::as_input(std::forward<Values>(values))) {}
};

template <class Ids, class Values>
top_k(Ids&& ids, Values&& values) -> top_k<decltype(detail::as_input(std::declval<Ids>())),
                                           decltype(detail::as_input(std::declval<Values>()))>;

/// The arrays are shaped as for `token_stats`. A teacher is logits for the same rows, or a
/// `top_k`. If the two are padded to different widths, the spare columns are left out. It is an
/// error if they hold over 0.001 of a row's probability.
struct divergence {
  /// Which divergence to take. It has no default.
  divergence_kind kind{};
  /// For `jsd`. 0 means `forward_kl`, and 1 `reverse_kl`.
  double beta = 0.5;
  /// How the student's logits are read.
  logit_settings student{};
  /// How the teacher's logits are read. A `top_k` takes no settings.
  logit_settings teacher{};
  /// For a shard, the whole vocabulary's size. A `top_k` is whole on every rank.
  index_t vocabulary = 0;
  /// The id of the shard's first column.
  index_t first_token = 0;

  void validate() const { static_cast<void>(buckets()); }

  /// Fills `values`, and `output::states` if asked. Takes `column::mask`, and each row's own
  /// `column::temperature` and `teacher_temperature`. An infinite divergence is an error.
  template <back_end Backend, class Logits, class Teacher, class Values, class... Named>
  result<Backend> operator()(Backend& on, const Logits& logits, const Teacher& taught,
                             Values&& values, const Named&... named) const {
    detail::allow_only<
        detail::join<detail::temperature_columns, columns<column::mask, output::states>>,
        Named...>();
    detail::communicator* const shards =
        vocabulary != 0 ? detail::access::runtime(on).joined : nullptr;
    return detail::jointly(shards, [&] {
      const auto given = arguments_of<Backend>(
          logits, taught, detail::given::values = std::forward<Values>(values), named...);
      detail::call<Backend> work(on);
      compare(work, given, shards != nullptr);
      return work.finish();
    });
  }

  /// Fills `gradient`, which is like `logits` and may be them, from `column::divergence_gradient`.
  /// It takes the forward pass's temperatures.
  template <back_end Backend, class Logits, class Teacher, class States, class Gradient,
            class... Named>
  result<Backend> backward(Backend& on, const Logits& logits, const Teacher& taught,
                           const States& states, Gradient&& gradient, const Named&... named) const {
    detail::allow_only<
        detail::join<detail::temperature_columns, columns<column::divergence_gradient>>,
        Named...>();
    static_assert(
        (detail::contains<typename Named::name, columns<column::divergence_gradient>> || ...),
        "calibrant: the backward pass needs `divergence_gradient`");
    const auto given =
        arguments_of<Backend>(logits, taught, detail::given::states = states,
                              detail::given::gradient = std::forward<Gradient>(gradient), named...);
    const auto saved = given.template by_row<detail::given::states>();
    detail::call<Backend> work(on);
    const auto rows = student_of(work, given, saved);
    const auto other = teacher_of(work, given, saved);
    work.for_each(
        given.rows(),
        detail::check_checksum{
            saved, checksum(given, rows, other),
            work.add_check({"states", "is not from a forward pass with these settings", "row"})});
    const auto target = given.template sliced<detail::given::gradient>(rows.logits.slice_length);
    const index_t shared = rows.logits.length;
    other.differentiate(work, rows, saved, given.template by_row<column::divergence_gradient>(),
                        target.leading(shared));
    if (shared < target.length) {
      work.for_each_team(
          given.rows(),
          detail::clear_spare<detail::pointee<decltype(target.starts.data)>>{target, shared},
          target.length - shared);
    }
    return work.finish();
  }

 private:
  template <class Given>
  static constexpr bool is_listed =
      Given::template has<detail::name_of<detail::given::teacher_tokens>>;

  template <class Backend, class Logits, class Teacher, class... Named>
  static auto arguments_of(const Logits& logits, const Teacher& taught, const Named&... named) {
    return detail::logit_arguments(typename Backend::space{}, detail::given::logits = logits,
                                   detail::given::teacher_logits = taught, named...);
  }

  template <class Backend, class Logits, class Tokens, class Logprobs, class... Named>
  static auto arguments_of(const Logits& logits, const top_k<Tokens, Logprobs>& taught,
                           const Named&... named) {
    return detail::logit_arguments(typename Backend::space{}, detail::given::logits = logits,
                                   detail::given::teacher_tokens = taught.tokens,
                                   detail::given::teacher_logprobs = taught.logprobs, named...);
  }

  [[nodiscard]] detail::any_buckets buckets() const {
    if (kind == divergence_kind::forward_kl) return {0};
    if (kind == divergence_kind::reverse_kl) return {1};
    if (kind != divergence_kind::jsd)
      detail::fail("a divergence needs its kind: forward_kl, reverse_kl or jsd");
    if (beta != 0 && beta != 1)
      check_setting("beta", beta,
                    {1e-9, 1 - 1e-9, false, "0, 1, or a number from 1e-9 to 1 - 1e-9"});
    return {beta};
  }

  /// The columns that both sides have.
  template <class Given>
  [[nodiscard]] detail::vocabulary_part shared_part(const Given& given) const {
    index_t length = given.length();
    if constexpr (!is_listed<Given>) {
      const index_t other = given.template sliced<detail::given::teacher_logits>().length;
      if (other != length && vocabulary != 0) {
        detail::fail("the teacher's shard has ", other, " logits, but the student's ", length,
                     "; cut both from the columns that they share");
      }
      length = math::min(length, other);
    }
    return detail::vocabulary_part::of("divergence", length, vocabulary, first_token);
  }

  template <class Backend, class Given>
  [[nodiscard]] auto student_of(detail::call<Backend>& work, const Given& given, auto mask) const {
    const auto logits =
        given.template sliced<detail::given::logits>(Backend::runtime_type::logit_slice_length);
    const detail::logit_reading reading =
        detail::with_temperatures(work, "temperature", given.rows(),
                                  detail::logit_reading::of("", student, shared_part(given)),
                                  given.template by_row<column::temperature, const double>(), mask);
    return detail::student_rows<detail::pointee<decltype(logits.starts.data)>>{
        given.rows(), logits.leading(reading.part.length), reading, buckets()};
  }

  template <class Backend, class Given>
  [[nodiscard]] auto teacher_of([[maybe_unused]] detail::call<Backend>& work, const Given& given,
                                [[maybe_unused]] auto mask) const {
    if constexpr (is_listed<Given>) {
      if (teacher != logit_settings{} || given.template holds<column::teacher_temperature>())
        detail::fail("a teacher's top k takes no temperature, softcap or scale");
      const auto tokens = given.template sliced<detail::given::teacher_tokens>();
      const auto logprobs = given.template sliced<detail::given::teacher_logprobs>();
      return detail::teacher_top_k<detail::pointee<decltype(tokens.starts.data)>,
                                   detail::pointee<decltype(logprobs.starts.data)>>{tokens,
                                                                                    logprobs};
    } else {
      const auto logits = given.template sliced<detail::given::teacher_logits>(
          Backend::runtime_type::logit_slice_length);
      return detail::teacher_logits<detail::pointee<decltype(logits.starts.data)>>{
          logits, detail::with_temperatures(
                      work, "teacher_temperature", given.rows(),
                      detail::logit_reading::of("teacher_", teacher, shared_part(given)),
                      given.template by_row<column::teacher_temperature, const double>(), mask)};
    }
  }

  template <class Given>
  [[nodiscard]] detail::settings_checksum checksum(const Given& /*given*/, const auto& rows,
                                                   [[maybe_unused]] const auto& other) const {
    detail::settings_checksum sum{is_listed<Given> ? 1U : 2U, {{rows.reading.temperatures}}};
    if constexpr (!is_listed<Given>) sum.temperatures[1] = other.reading.temperatures;
    for (const double setting :
         {buckets().beta, student.temperature, student.softcap, student.scale, teacher.temperature,
          teacher.softcap, teacher.scale})
      sum.common = detail::settings_checksum::extended(sum.common, setting);
    return sum;
  }

  template <class Backend, class Given>
  void compare(detail::call<Backend>& work, const Given& given, bool sharded) const {
    const auto mask = given.template by_row<column::mask, const unsigned char>();
    const auto rows = student_of(work, given, mask);
    const auto other = teacher_of(work, given, mask);
    if (sharded) {
      rows.reading.agree(work, "");
      work.agree_on("the kind of divergence", rows.buckets.beta);
    } else if (rows.reading.part.total != rows.logits.length) {
      detail::fail("the logits hold ", given.length(), " of the vocabulary's ", vocabulary,
                   " entries; a shard needs `across`");
    }
    if (kind != divergence_kind::jsd && beta != 0.5)
      detail::fail("`beta` counts only for jsd; choose that kind, or leave it out");
    auto states = given.template by_row<output::states, divergence_state>();
    if (states.data == nullptr)
      states = {work.template scratch<divergence_state>(given.rows()), 1, 1};
    auto* const by_slice = work.template scratch<detail::bucket_sums>(rows.tasks());
    auto* const totals = work.template scratch<detail::bucket_sums>(given.rows());

    detail::normalize_rows(work, false, given.rows(),
                           given.template sliced<detail::given::logits>(rows.logits.slice_length),
                           mask, rows.reading, states, sharded);
    other.compare(work, rows, mask, states, by_slice, sharded);
    work.for_each(given.rows(), detail::add_slices{by_slice, rows.logits.slices(), states, totals});
    if (sharded) work.merge_across_ranks(totals, given.rows());
    work.for_each(
        given.rows(),
        detail::finish_divergence<typename Given::real>{
            totals, rows.buckets, is_listed<Given>, checksum(given, rows, other), states,
            given.template by_row<detail::given::values>(),
            work.add_check(
                {"the divergence",
                 "is infinite: one side rules out a token that the other allows; jsd stays finite",
                 "row"})});
  }
};

}  // namespace calibrant::inline CALIBRANT_RELEASE
