#include "report.hpp"

#include <iomanip>

namespace training {
namespace {

constexpr std::array colours{"#444444", "#e69f00", "#56b4e9", "#009e73",
                             "#0072b2", "#d55e00", "#cc79a7", "#999933"};
constexpr double panel_width = 300;
constexpr double panel_height = 220;
constexpr double gutter = 45;

void write_table(std::ostream& page, const experiment& what, const results& found,
                 std::size_t measure) {
  page << "| " << what.measures[measure] << " |";
  for (const std::string& condition : what.conditions) page << ' ' << condition << " |";
  page << "\n|---|";
  for (std::size_t k = 0; k < what.conditions.size(); ++k) page << "--:|";
  for (std::size_t method = 0; method < found.size(); ++method) {
    page << "\n| " << what.methods[method] << " |";
    for (const cell& own : found[method]) {
      const calibrant::moments& last = own.curves.back()[measure];
      page << std::fixed << std::setprecision(2) << ' ' << last.mean << " ± " << margin(last);
      if (measure == 0) page << std::defaultfloat << " (" << own.learning_rate << ')';
      page << " |";
    }
  }
  page << "\n\n";
}

void write_text(std::ostream& picture, double x, double y, const std::string& text,
                const char* anchor, const char* colour = "#222") {
  picture << "<text x='" << x << "' y='" << y << "' text-anchor='" << anchor << "' fill='" << colour
          << "'>" << text << "</text>\n";
}

void draw_panel(std::ostream& picture, const experiment& what, const results& found,
                std::size_t measure) {
  const double left = gutter + static_cast<double>(measure) * (panel_width + gutter);
  const auto y = [](double value) { return 30 + panel_height * (1 - std::clamp(value, 0.0, 1.0)); };
  write_text(picture, left, 20, what.measures[measure] + ": " + what.conditions[what.drawn],
             "start");
  write_text(picture, left + panel_width, y(0) + 16, std::to_string(what.steps) + " steps", "end");
  for (const auto& [level, label] : {std::pair{0.0, "0"}, {0.5, "0.5"}, {0.9, "0.9"}, {1.0, "1"}}) {
    picture << "<path d='M" << left << ' ' << y(level) << "h" << panel_width
            << "' stroke='#ddd'/>\n";
    write_text(picture, left - 5, y(level) + 4, label, "end");
  }
  for (std::size_t method = 0; method < found.size(); ++method) {
    const auto& curves = found[method][what.drawn].curves;
    const auto trace = [&](double side, bool backwards) {
      constexpr std::size_t points = 20;
      for (std::size_t k = 0; k <= points; ++k) {
        const std::size_t at = backwards ? points - k : k;
        const calibrant::moments& seeds = curves[at * (curves.size() - 1) / points][measure];
        picture << left + panel_width * static_cast<double>(at) / points << ','
                << y(seeds.mean + side * margin(seeds)) << ' ';
      }
    };
    picture << "<polygon opacity='.15' fill='" << colours.at(method) << "' points='";
    trace(1, false);
    trace(-1, true);
    picture << "'/>\n<polyline fill='none' stroke-width='2' stroke='" << colours.at(method)
            << "' points='";
    trace(0, false);
    picture << "'/>\n";
  }
}

}  // namespace

void write_introduction(std::ostream& page) {
  page << "# Experiments\n\n"
          "`./run experiments` writes this page. **Every teacher and judge here is simulated**, "
          "and every policy is\n"
          "a small table or linear model, so these show mechanisms and not what a language model "
          "would reach.\n\n"
          "Each cell has its learning rate picked from";
  for (const double rate : learning_rates)
    page << ' ' << rate << (rate < learning_rates.back() ? "," : "");
  page << " on " << validation_seeds
       << " validation seeds; it is in\nbrackets. The cell is then reported on " << test_seeds
       << " other seeds, as the mean after the last step with a 95% interval.\n"
          "All other settings are the library's defaults, unless a table varies them. Groups have "
       << group_size << " rollouts.\n\n";
}

void write_section(std::ostream& page, const experiment& what, const results& found) {
  page << "## " << what.title << "\n\n" << what.description << "\n\n";
  for (std::size_t measure = 0; measure < what.measures.size(); ++measure)
    write_table(page, what, found, measure);
  page << "![Learning curves](curves/" << what.name << ".svg)\n\n";
}

void draw_curves(std::ostream& picture, const experiment& what, const results& found) {
  const double legend =
      gutter + static_cast<double>(what.measures.size()) * (panel_width + gutter) - 30;
  picture << std::fixed << std::setprecision(0) << "<svg xmlns='http://www.w3.org/2000/svg' width='"
          << legend + 190
          << "' height='275' font-family='sans-serif' font-size='12'>\n<rect width='100%' "
             "height='100%' fill='white'/>\n";
  for (std::size_t measure = 0; measure < what.measures.size(); ++measure)
    draw_panel(picture, what, found, measure);
  for (std::size_t method = 0; method < found.size(); ++method) {
    write_text(picture, legend, 45 + 18 * static_cast<double>(method), what.methods[method],
               "start", colours.at(method));
  }
  picture << "</svg>\n";
}

}  // namespace training
