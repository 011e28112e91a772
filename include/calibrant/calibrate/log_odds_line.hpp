// `calibrate::log_odds_line` lies beside the fit that makes it.
#pragma once

#include <calibrant/fit/log_odds_line.hpp>
