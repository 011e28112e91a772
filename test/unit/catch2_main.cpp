// Version 2 of Catch2 may come without a compiled main.
#define CATCH_CONFIG_MAIN
#include <catch2/catch.hpp>
