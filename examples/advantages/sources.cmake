# The program's sources, which the Python package builds too.
set(rollout_file_sources record record_splitter rollout_file)
set(recipe_sources command judge_recipes logits_tensor outcome_recipes range_calibration
                   range_recipe recipe rlpr_recipe state_file trac_recipe)
foreach(sources rollout_file_sources recipe_sources)
  list(TRANSFORM ${sources} REPLACE ".+" "${CMAKE_CURRENT_LIST_DIR}/\\0.cpp")
endforeach()
