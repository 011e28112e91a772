// The methods that scan each row from its end.
#include <calibrant/advantage/remax.hpp>
#include <calibrant/calibrate/return_scale.hpp>

#include "job.hpp"

namespace NATIVE_PLACE {
namespace {

using bootstrap = columns<column::bootstrap_value>;
using ends = columns<column::terminated, column::truncated>;

/// Python gives all of the columns for episodes within rows, or none.
template <class Outputs, class Estimator>
diagnostics look_ahead(const job& work, const Estimator& estimator) {
  if (work.has("reward"))
    return work.run<Outputs, bootstrap>(pipeline(reward::outcome{}, estimator));
  if (!work.has("terminated")) return work.run<Outputs, bootstrap>(pipeline(estimator));
  return work.run<Outputs, detail::join<bootstrap, ends, columns<column::next_values>>>(
      pipeline(estimator));
}

const methods scan_methods{
    {"gae",
     [](const job& w) {
       return look_ahead<columns<output::returns>>(w, advantage::gae{w["gamma"], w["lam"]});
     }},
    {"discounted_return",
     [](const job& w) {
       return look_ahead<columns<>>(w, advantage::discounted_return{w["gamma"]});
     }},
    {"remax",
     [](const job& w) {
       return w.has("reward") ? w.run(pipeline(reward::outcome{}, advantage::remax{}))
                              : w.run(pipeline(advantage::remax{}));
     }},
    {"return_scale",
     [](const job& w) {
       const calibrate::return_state state{{w["count"], w["mean"], w["squares"]}};
       return w.run<columns<>, ends>(
           pipeline(calibrate::return_scale{state, w["gamma"], w["clip"], w["epsilon"]}));
     }},
};

}  // namespace
}  // namespace NATIVE_PLACE
