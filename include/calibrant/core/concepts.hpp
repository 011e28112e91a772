// Every shape of policy. concepts/policy.hpp has what they share.
#pragma once

#include <calibrant/concepts/comparison.hpp>
#include <calibrant/concepts/loss.hpp>
#include <calibrant/concepts/rollout_map.hpp>
#include <calibrant/concepts/row_reduction.hpp>
#include <calibrant/concepts/scan.hpp>
#include <calibrant/concepts/summary.hpp>
#include <calibrant/concepts/token_map.hpp>
#include <calibrant/concepts/turn_map.hpp>
