#include "centred.hpp"

float centred_in_second_unit() {
  return centred();
}
