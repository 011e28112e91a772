find_package(Eigen3 REQUIRED NO_MODULE)
find_package(nlohmann_json 3.11 REQUIRED)

calibrant_program(study audits.cpp coverage_adaptive.cpp coverage_judges.cpp coverage_simulated.cpp
                  gaming_alarms.cpp intervals.cpp judges.cpp mixes.cpp pairs.cpp study.cpp
                  LINKS Eigen3::Eigen nlohmann_json::nlohmann_json)
target_include_directories(study PRIVATE ${PROJECT_SOURCE_DIR}/examples)

# A study is also a test of its claims. It is skipped if JUDGE_DATA does not name its data.
foreach(part audit.arena audit.gaming audit.gsm8k audit.humaneval audit.simulated coverage.adaptive
             coverage.humaneval coverage.simulated judges mix pairs.llmbar pairs.simulated)
  add_test(NAME study.${part} COMMAND study ${part})
  set_tests_properties(study.${part} PROPERTIES SKIP_RETURN_CODE 77 LABELS study)
endforeach()
