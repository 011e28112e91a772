// Eigen's matrix product, in every layout, against a plain loop.
#include <vector>

#include <calibrant/adapt/eigen_product.hpp>

#include "catch.hpp"

using namespace calibrant;

namespace {

/// Small whole numbers, so that every sum is exact. A line has room to spare.
template <class T>
struct padded_matrix {
  std::vector<T> values;
  view<T, host_memory> all;

  padded_matrix(index_t rows, index_t columns, bool by_rows)
      : values(static_cast<std::size_t>((rows + 2) * (columns + 2))) {
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = T(static_cast<float>(i * i % 7) - 2);
    all = {values.data(),
           {rows, columns},
           by_rows ? dimensions{columns + 2, 1} : dimensions{1, rows + 2}};
  }
  [[nodiscard]] float at(index_t row, index_t column) const {
    return static_cast<float>(all.data()[row * all.strides()[0] + column * all.strides()[1]]);
  }
};

template <class T>
int wrong_elements(backend::cpu& on, index_t rows, index_t depth, index_t columns) {
  int wrong = 0;
  for (unsigned choice = 0; choice < 16; ++choice) {
    const padded_matrix<T> a(rows, depth, (choice & 1U) != 0);
    const padded_matrix<T> b(depth, columns, (choice & 2U) != 0);
    const padded_matrix<float> c(rows, columns, (choice & 4U) != 0);
    const padded_matrix<float> before(rows, columns, (choice & 4U) != 0);
    const bool add = (choice & 8U) != 0;
    eigen_product{}(on, view<const T, host_memory>(a.all), view<const T, host_memory>(b.all), c.all,
                    0.5F, add);
    for (index_t i = 0; i < rows * columns; ++i) {
      float sum = add ? before.at(i / columns, i % columns) : 0;
      for (index_t k = 0; k < depth; ++k) sum += a.at(i / columns, k) * b.at(k, i % columns) / 2;
      wrong += c.at(i / columns, i % columns) != sum ? 1 : 0;
    }
  }
  return wrong;
}

}  // namespace

TEST_CASE("Eigen's product is exact across its tiles") {
  backend::cpu on;
  CHECK(wrong_elements<float>(on, 515, 3, 2) == 0);
  CHECK(wrong_elements<float>(on, 1, 2, 515) == 0);
  CHECK(wrong_elements<bfloat16>(on, 2, 2051, 1) == 0);
}
