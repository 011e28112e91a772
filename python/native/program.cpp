// The advantages program, for the `calibrant` command. Python reads the flags and the files.
#include <filesystem>

#include <nanobind/nanobind.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "advantages/command.hpp"
#include "advantages/input_error.hpp"
#include "advantages/limits.hpp"
#include "advantages/printable.hpp"
#include "advantages/record_splitter.hpp"

namespace advantages {
namespace {

namespace nb = nanobind;

/// Paths and files' text pass as bytes, since they need not be UTF-8.
std::string_view bytes_of(const nb::bytes& given) {
  return {given.c_str(), given.size()};
}

struct json_records {
  nb::list texts;
  nb::list places;
  record_splitter splitter{[this](std::string_view json, const std::string& place) {
    texts.append(nb::bytes(json.data(), json.size()));
    places.append(place);
  }};

  /// The records that `piece` completes. An empty piece ends the file.
  std::pair<nb::list, nb::list> feed(const nb::bytes& piece) {
    piece.size() > 0 ? splitter.feed(bytes_of(piece)) : splitter.finish();
    return {std::exchange(texts, nb::list()), std::exchange(places, nb::list())};
  }
};

void run_command(const nb::bytes& recipe, const std::vector<nb::bytes>& assignments,
                 const std::map<std::string, nb::bytes>& paths, const rollout_file& file,
                 const nb::callable& open) {
  command given{std::string(bytes_of(recipe)), {}, {}, [&](const std::string& path) {
                  return nb::cast<rollout_file>(open(nb::bytes(path.data(), path.size())));
                }};
  for (const nb::bytes& each : assignments) given.assignments.emplace_back(bytes_of(each));
  for (const auto& [flag, path] : paths) given.paths[flag] = bytes_of(path);
  carry_out(given, file);
}

void as_value_error(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const input_error& fault) {
  PyErr_SetString(PyExc_ValueError, printable(fault.what()).c_str());
} catch (const std::filesystem::filesystem_error& fault) {
  PyErr_SetString(PyExc_OSError, printable(fault.what()).c_str());
}

void bind_program(nb::module_& module) {
  nb::register_exception_translator(as_value_error);
  module.attr("line_bytes") = limits::line_bytes;
  module.attr("most_fields") = limits::fields;
  nb::class_<json_records>(module, "JsonRecords")
      .def(nb::init<>())
      .def("feed", &json_records::feed);
  nb::class_<rollout_file>(module, "RolloutFile")
      .def(nb::init<>())
      .def_rw("joins_episodes", &rollout_file::joins_episodes)
      .def("add",
           [](rollout_file& file, const nb::bytes& json, std::string place,
              const std::map<std::string, std::string>& faults) {
             record line = parse_record(bytes_of(json), std::move(place));
             for (const auto& [name, fault] : faults) line.fields[name].fault = fault;
             file.add(std::move(line));
           })
      .def("teacher_scores", teacher_scores)
      .def("rlpr_scores", rlpr_scores);
  module.def("run", run_command);
  module.def("file_flags", file_flags);
  module.def("describe_recipes", describe_recipes);
  module.def("fields_of", [](const nb::bytes& name) {
    const recipe& chosen = find_recipe(std::string(bytes_of(name)));
    return std::pair(chosen.fields(), chosen.passed_over);
  });
  module.def("printable", [](const nb::bytes& text) { return printable(bytes_of(text)); });
}

}  // namespace
}  // namespace advantages

NB_MODULE(_program, module) {
  advantages::bind_program(module);
}
