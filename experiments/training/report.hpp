// An experiment's results as Markdown, and its learning curves as SVG.
#pragma once

#include <ostream>

#include "protocol.hpp"

namespace training {

void write_introduction(std::ostream& page);
void write_section(std::ostream& page, const experiment& what, const results& found);
void draw_curves(std::ostream& picture, const experiment& what, const results& found);

}  // namespace training
