// Everything that needs only the standard library. The headers in adapt/ are opt-in.
#pragma once

#include <calibrant/advantage/batch_scaled.hpp>
#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/dr_grpo.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/advantage/reshaped.hpp>
#include <calibrant/advantage/rloo.hpp>
#include <calibrant/advantage/whiten.hpp>
#include <calibrant/backend/cpu.hpp>
#include <calibrant/calibrate/confidence.hpp>
#include <calibrant/calibrate/discrimination.hpp>
#include <calibrant/calibrate/expertise.hpp>
#include <calibrant/calibrate/reliability_product.hpp>
#include <calibrant/filter/rewards_differ.hpp>
#include <calibrant/filter/spread.hpp>
#include <calibrant/objective/clipped.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/recipes/rlpr.hpp>
#include <calibrant/recipes/trac.hpp>
#include <calibrant/reward/given.hpp>
#include <calibrant/reward/reference_probability.hpp>
#include <calibrant/reward/teacher_logprob.hpp>
#include <calibrant/token_stats.hpp>
