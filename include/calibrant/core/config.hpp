// Another path to config.hpp.
#pragma once

#include <calibrant/config.hpp>
