# calibrant_cuda_cards(NAMED PRESENT): the CUDA architectures that the user named, in
# CMAKE_CUDA_ARCHITECTURES or CUDAARCHS, and those of this machine's cards. `native` names the latter.
function(calibrant_cuda_cards named_variable present_variable)
  execute_process(COMMAND nvidia-smi --query-gpu=compute_cap --format=csv,noheader
                  OUTPUT_VARIABLE said RESULT_VARIABLE failed ERROR_QUIET)
  set(present "")
  if(NOT failed)
    string(REGEX MATCHALL "[0-9]+[.][0-9]" present "${said}")
    list(TRANSFORM present REPLACE "[.]" "")
    list(REMOVE_DUPLICATES present)
  endif()

  set(named "${CMAKE_CUDA_ARCHITECTURES}")
  if(NOT named)
    set(named "$ENV{CUDAARCHS}")
  endif()
  if(named STREQUAL "native")
    if(NOT present)
      message(FATAL_ERROR "CUDA is wanted for this machine's cards, but nvidia-smi finds none. "
                          "Name the card instead, as in CUDAARCHS=90 for an H100.")
    endif()
    set(named "${present}")
  endif()
  set(${named_variable} "${named}" PARENT_SCOPE)
  set(${present_variable} "${present}" PARENT_SCOPE)
endfunction()
