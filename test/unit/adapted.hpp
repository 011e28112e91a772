// Reads a view element by element, to compare it with the array that it came from.
#pragma once

#include <calibrant/core/adapter.hpp>

/// Whether the view has this shape, and every element is at the address that `element` gives.
template <class View, class Element>
bool aliases(const View& matrix, calibrant::index_t rows, calibrant::index_t columns,
             const Element& element) {
  bool same = matrix.shape() == calibrant::dimensions{rows, columns};
  for (calibrant::index_t i = 0; same && i < rows * columns; ++i) {
    same = matrix.data() + i / columns * matrix.strides()[0] + i % columns * matrix.strides()[1] ==
           &element(i / columns, i % columns);
  }
  return same;
}
