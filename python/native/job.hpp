// A request on a back end. The files that include this are compiled once for each back end.
#pragma once

#include <initializer_list>
#include <utility>

#include <calibrant/pipeline.hpp>

#include "request.hpp"

#ifdef __CUDACC__
#include <calibrant/backend/cuda.cuh>
#define NATIVE_PLACE native::on_gpu
#else
#include <calibrant/backend/cpu.hpp>
#define NATIVE_PLACE native::on_cpu
#endif

namespace NATIVE_PLACE {

#ifdef __CUDACC__
using backend_type = backend::cuda;
#else
using backend_type = backend::cpu;
#endif
using space = backend_type::space;

template <class Kept, class Rest>
struct distinct : std::type_identity<Kept> {};
template <class... Kept, class Next, class... Rest>
struct distinct<detail::list<Kept...>, detail::list<Next, Rest...>>
    : distinct<std::conditional_t<detail::contains<Next, detail::list<Kept...>>,
                                  detail::list<Kept...>, detail::list<Kept..., Next>>,
               detail::list<Rest...>> {};

/// The one element type that Python gives each column. `_arrays.py` must agree.
template <class Name, class Real>
using element_for = std::conditional_t<
    Name::kind == detail::keyword_kind::mask, std::uint8_t,
    std::conditional_t<Name::kind == detail::keyword_kind::offsets, index_t,
                       std::conditional_t<detail::is_on_tokens<Name> ||
                                              std::is_same_v<typename Name::extent, per_feature>,
                                          Real, double>>>;

class job {
 public:
  backend_type& on;
  const request& asked;

  job(backend_type& backend, group_index<backend_type>& groups, const request& given)
      : on(backend), asked(given), groups_(groups) {}

  double operator[](const char* setting) const { return asked.settings.at(setting); }
  [[nodiscard]] bool flag(const char* setting) const { return (*this)[setting] != 0; }
  [[nodiscard]] index_t whole(const char* setting) const {
    check_setting(setting, (*this)[setting], {-0x1p53, 0x1p53, false, "a size below 2^53"});
    return static_cast<index_t>((*this)[setting]);
  }
  [[nodiscard]] reward_range range() const { return {(*this)["lowest"], (*this)["highest"]}; }
  [[nodiscard]] bool has(const char* name) const { return asked.inputs.contains(name); }

  template <class T>
  [[nodiscard]] view<const T, space> input(const char* name) const {
    return find<const T>(asked.inputs, name);
  }

  template <class T>
  [[nodiscard]] view<T, space> output(const char* name) const {
    return find<T>(asked.outputs, name);
  }

  [[nodiscard]] const group_index<backend_type>& groups() const {
    if (!has("groups")) {
      groups_.assign(on, fixed_groups{whole("rollouts"), whole("group_size")});
    } else if (has("episodes")) {
      groups_.assign(on, input<index_t>("groups"), input<index_t>("episodes"));
    } else {
      groups_.assign(on, input<index_t>("groups"));
    }
    return groups_;
  }

  /// Columns that Python left out are `absent`.
  template <bool Grouped, class Real = double, class... Names>
  [[nodiscard]] auto batch_of(detail::list<Names...> /*columns*/) const {
    if constexpr (Grouped) {
      return batch(groups(),
                   (detail::keyword<Names>{} = input<element_for<Names, Real>>(Names::text))...);
    } else {
      return batch((detail::keyword<Names>{} = input<element_for<Names, Real>>(Names::text))...);
    }
  }

  /// Gives a pipeline the columns that it reads, those of the layout, and the Optional ones.
  template <class Outputs = columns<>, class Optional = columns<>, class... Parts>
  [[nodiscard]] diagnostics run(const pipeline<Parts...>& stages) const {
    using sequence = decltype(detail::with_source(std::declval<detail::stage_of<Parts>>()...));
    for_each_name(typename sequence::reads{}, [this](const char* name) {
      if (!has(name)) throw type_error(detail::message(name, " is needed, but is None"));
    });
    using layout = columns<column::offsets, column::mask, column::reference_offsets,
                           column::reference_mask, column::turn_offsets, column::turn_mask>;
    using names = typename distinct<detail::list<>,
                                    detail::join<typename sequence::reads, layout, Optional>>::type;
    constexpr bool grouped = sequence::whole.needs_groups;
    if (asked.outputs.at("").type == element::float32)
      return run_in<float, grouped>(stages, names{}, Outputs{});
    return run_in<double, grouped>(stages, names{}, Outputs{});
  }

 private:
  template <class T>
  static view<T, space> find(const decltype(request::inputs)& arrays, const char* name) {
    const auto found = arrays.find(name);
    return found == arrays.end() ? view<T, space>(detail::absent{})
                                 : found->second.template as<T, space>(name);
  }

  template <class... Names, class Visit>
  static void for_each_name(detail::list<Names...> /*names*/, [[maybe_unused]] const Visit& visit) {
    (visit(Names::text), ...);
  }

  template <class Real, bool Grouped, class Pipeline, class Names, class... Outputs>
  [[nodiscard]] diagnostics run_in(const Pipeline& stages, Names names,
                                   detail::list<Outputs...> /*outputs*/) const {
    return stages(on, batch_of<Grouped, Real>(names), output<Real>(""),
                  (detail::keyword<Outputs>{} = output<Real>(Outputs::text))...)
        .get();
  }

  group_index<backend_type>& groups_;
};

using method = diagnostics (*)(const job&);

/// Makes methods callable by name.
struct methods {
  methods(std::initializer_list<std::pair<const char*, method>> added) noexcept;
};

}  // namespace NATIVE_PLACE
