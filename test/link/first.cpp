// Two units that both include every header and run the same pipeline must link, and agree.
#include "centred.hpp"

float centred_in_second_unit();

int main() {
  return centred() == 0.5F && centred_in_second_unit() == 0.5F ? 0 : 1;
}
