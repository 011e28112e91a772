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

/// The one element type that Python gives each column. `registry.py` must agree.
template <class Name, class Real>
using element_for = std::conditional_t<
    Name::kind == detail::keyword_kind::mask ||
        std::is_same_v<Name, detail::name_of<output::missing>>,
    std::uint8_t,
    std::conditional_t<Name::kind == detail::keyword_kind::offsets, index_t,
                       std::conditional_t<detail::is_on_tokens<Name> || detail::has_features<Name>,
                                          Real, double>>>;

/// An absent token column changes the code, so Python gives all of the optional ones, or none.
template <bool WithOptionalTokens, class... Names>
detail::distinct<
    detail::join<detail::list_if<WithOptionalTokens || !Names::optional ||
                                     !detail::is_on_tokens<typename Names::stored>,
                                 typename Names::stored>...,
                 columns<column::offsets, column::mask, column::reference_offsets,
                         column::reference_mask, column::turn_offsets, column::turn_mask>>>
    columns_for(detail::list<Names...>);

inline bool is_capturing([[maybe_unused]] backend_type& on) {
#ifdef __CUDACC__
  return detail::access::runtime(on).is_capturing();
#else
  return false;
#endif
}

class job {
 public:
  backend_type& on;
  const request& asked;

  job(backend_type& backend, group_index<backend_type>& groups, const request& given)
      : on(backend), asked(given), groups_(groups) {}

  // The look-ups are out of line, since every method makes dozens and each is slow to compile.
  __attribute__((noinline)) double operator[](const char* setting) const {
    return asked.settings.at(setting);
  }
  [[nodiscard]] __attribute__((noinline)) bool flag(const char* setting) const {
    const double value = (*this)[setting];
    if (value != 0 && value != 1) detail::fail(setting, " is ", value, "; expected True or False");
    return value == 1;
  }
  [[nodiscard]] index_t whole(const char* setting) const {
    check_setting(setting, (*this)[setting], {-0x1p53, 0x1p53, false, "a size below 2^53"});
    return static_cast<index_t>((*this)[setting]);
  }
  /// Python gives these only where they hold.
  [[nodiscard]] __attribute__((noinline)) batch_settings declared() const {
    return {asked.settings.contains("masked_is_padding"),
            asked.settings.contains("rounded_to_float")};
  }
  [[nodiscard]] reward_range range() const { return {(*this)["lowest"], (*this)["highest"]}; }
  [[nodiscard]] __attribute__((noinline)) bool has(const char* name) const {
    return asked.inputs.contains(name);
  }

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

  /// A stage that copies the request's fit to the back end, made again only if `settings` change.
  template <class Make>
  [[nodiscard]] auto kept(std::initializer_list<const char*> settings, const Make& make) const {
    std::vector<double> values;
    for (const char* name : settings) values.push_back((*this)[name]);
    return asked.stages->find_or_make(asked.device, asked.stream, is_capturing(on), values, make);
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

  template <bool MayEndEpisodes = true, bool Grouped = false, class Pipeline>
  [[nodiscard]] pending run(const Pipeline& stages) const {
    if (asked.outputs.at("").type == element::float32)
      return run_in<float, MayEndEpisodes, Grouped>(stages);
    return run_in<double, MayEndEpisodes, Grouped>(stages);
  }

  /// Gives a pipeline all that it can read and write.
  template <class Real, bool MayEndEpisodes = true, bool Grouped = false, class Pipeline>
  [[nodiscard]] pending run_in(const Pipeline& stages) const {
    using sequence = detail::sequence_for<Pipeline>;
    using reads = typename sequence::reads;
    bool optional_tokens = false;
    detail::each_type(reads{}, [&]<class Name, int>() {
      if (!Name::optional && !has(Name::text))
        throw type_error(detail::message(Name::text, " is needed, but is None"));
      optional_tokens |= Name::optional && detail::is_on_tokens<Name> && has(Name::text);
    });
    const auto with = [&]<class... Outputs>(auto names, detail::list<Outputs...>) {
      return stages(
          on, batch_of<(Grouped || sequence::whole.needs_groups), Real>(names).with(declared()),
          output<Real>(""),
          (detail::keyword<Outputs>{} = output<element_for<Outputs, Real>>(Outputs::text))...);
    };
    const detail::distinct<detail::outputs_of<sequence>> outputs;
    if (optional_tokens) return with(decltype(columns_for<MayEndEpisodes>(reads{})){}, outputs);
    return with(decltype(columns_for<false>(reads{})){}, outputs);
  }

 private:
  template <class T>
  __attribute__((noinline)) static view<T, space> find(const decltype(request::inputs)& arrays,
                                                       const char* name) {
    const auto found = arrays.find(name);
    return found == arrays.end() ? view<T, space>(detail::absent{})
                                 : found->second.template as<T, space>(name);
  }

  group_index<backend_type>& groups_;
};

using method = pending (*)(const job&);

/// Makes methods callable by name.
struct methods {
  struct entry {
    const char* name;
    method run;
    /// Throws if a setting is bad. It needs no arrays.
    facts (*check)(const job&) = nullptr;
    description about{};
  };

  methods(std::initializer_list<entry> added) noexcept;
};

}  // namespace NATIVE_PLACE

/// An expression of the job `w`, as the functions that make an entry take it.
#define MADE(...) []([[maybe_unused]] const job& w) { return __VA_ARGS__; }
