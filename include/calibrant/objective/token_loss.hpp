// `objective::kl_estimator`, under the path that release 0.1 gave it.
#pragma once

#include <calibrant/core/loss_settings.hpp>
