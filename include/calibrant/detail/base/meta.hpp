// Compile-time tools. The standard ones are not callable on a GPU without a compiler flag.
#pragma once

#include <type_traits>
#include <utility>

#include <calibrant/config.hpp>

namespace calibrant::inline CALIBRANT_RELEASE::detail {

template <class... Types>
struct list {
  static constexpr int size = sizeof...(Types);
};

template <class... Lists>
struct join_lists : std::type_identity<list<>> {};
template <class... Types>
struct join_lists<list<Types...>> : std::type_identity<list<Types...>> {};
template <class... First, class... Second, class... Rest>
struct join_lists<list<First...>, list<Second...>, Rest...>
    : join_lists<list<First..., Second...>, Rest...> {};
template <class... Lists>
using join = typename join_lists<Lists...>::type;

/// The position of Wanted in List, or -1.
template <class Wanted, class List>
inline constexpr int position_in = -1;
template <class Wanted, class First, class... Rest>
inline constexpr int position_in<Wanted, list<First, Rest...>> =
    std::is_same_v<Wanted, First>            ? 0
    : position_in<Wanted, list<Rest...>> < 0 ? -1
                                             : 1 + position_in<Wanted, list<Rest...>>;

template <class Wanted, class List>
inline constexpr bool contains = position_in<Wanted, List> >= 0;

template <class Wanted, class... Types>
concept one_of = contains<Wanted, list<Types...>>;

template <class Model, class T>
using const_like = std::conditional_t<std::is_const_v<Model>, const T, T>;

template <bool Wanted, class T>
using list_if = std::conditional_t<Wanted, list<T>, list<>>;

template <class Pointer>
using pointee = std::remove_const_t<std::remove_pointer_t<Pointer>>;

template <int... I>
struct index_list {};
template <int Count, int... I>
struct count_up : count_up<Count - 1, Count - 1, I...> {};
template <int... I>
struct count_up<0, I...> : std::type_identity<index_list<I...>> {};
template <int Count>
using indices = typename count_up<Count>::type;

template <class Kept, class Rest>
struct without_repeats : std::type_identity<Kept> {};
template <class Kept, class Next, class... Rest>
struct without_repeats<Kept, list<Next, Rest...>>
    : without_repeats<join<Kept, list_if<!contains<Next, Kept>, Next>>, list<Rest...>> {};
template <class List>
using distinct = typename without_repeats<list<>, List>::type;

template <int I, class T>
struct field {
  T value;
};
template <class Indices, class... Types>
struct fields;
template <int... I, class... Types>
struct fields<index_list<I...>, Types...> : field<I, Types>... {};
/// Written `{{first}, {second}}`.
template <class... Types>
using tuple = fields<indices<sizeof...(Types)>, Types...>;

template <int I, class T>
CALIBRANT_INLINE T& get(field<I, T>& own) {
  return own.value;
}
template <int I, class T>
CALIBRANT_INLINE const T& get(const field<I, T>& own) {
  return own.value;
}

template <int I, class... Types>
using type_at =
    pointee<std::remove_reference_t<decltype(detail::get<I>(std::declval<tuple<Types*...>&>()))>>;

template <class... Types, int... I>
void each_type(list<Types...> /*types*/, [[maybe_unused]] const auto& visit,
               index_list<I...> /*indices*/) {
  (visit.template operator()<Types, I>(), ...);
}
/// Calls `visit<Type, position>()` for each, on the host.
template <class... Types>
void each_type(list<Types...> types, const auto& visit) {
  each_type(types, visit, indices<sizeof...(Types)>{});
}

template <class T, int Size>
struct array {
  T items[static_cast<unsigned>(Size > 0 ? Size : 1)];

  CALIBRANT_INLINE T& operator[](int i) { return items[i]; }
  CALIBRANT_INLINE const T& operator[](int i) const { return items[i]; }
};

template <class Body, int... I>
CALIBRANT_INLINE void unroll_over(const Body& body, index_list<I...> /*indices*/) {
  (body(I), ...);
}

/// A loop that is unrolled at every optimisation level, so that small arrays become registers.
template <int Count, class Body>
CALIBRANT_INLINE void unroll(const Body& body) {
  unroll_over(body, indices<Count>{});
}

template <class To, class From>
CALIBRANT_INLINE To bit_cast(const From& from) {
  return __builtin_bit_cast(To, from);
}

CALIBRANT_INLINE index_t divide_up(index_t count, index_t step) {
  return (count + step - 1) / step;
}

}  // namespace calibrant::inline CALIBRANT_RELEASE::detail
