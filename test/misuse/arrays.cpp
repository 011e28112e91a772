// As misuse.cpp, for arrays of the wrong kind. Each misuse must give one error and no more.
#include <list>
#include <utility>
#include <vector>

#include <calibrant/adapt/eigen_product.hpp>
#include <calibrant/advantage/broadcast.hpp>
#include <calibrant/advantage/gae.hpp>
#include <calibrant/advantage/grpo.hpp>
#include <calibrant/divergence.hpp>
#include <calibrant/head.hpp>
#include <calibrant/pipeline.hpp>
#include <calibrant/token_stats.hpp>

using namespace calibrant;

struct arrays {
  Eigen::MatrixXf floats;
  Eigen::MatrixXd doubles;
  Eigen::MatrixXi integers;
  Eigen::VectorXf flat;
  Eigen::VectorXi ids;
  std::vector<bool> bits;
  std::list<int> linked;
  std::vector<std::vector<float>> nested;
};

void misuse(backend::cpu& on, arrays& my) {
  const pipeline grpo(advantage::grpo{});
  const pipeline returns(advantage::discounted_return{});
  const batch rewards(column::reward = my.floats);
  const token_stats stats;
#if MISUSE == 1  // must hold float, float16 or bfloat16
  stats(on, my.doubles, my.ids, output::logprobs = my.flat).get();
#elif MISUSE == 2   // must hold float, float16 or bfloat16
  divergence{divergence_kind::jsd}(on, my.floats, my.doubles, my.flat).get();
#elif MISUSE == 3   // a head must hold float
  head(eigen_product{}, my.doubles, my.doubles).stats(on, my.ids, output::logprobs = my.flat);
#elif MISUSE == 4   // is an expression
  const head model(eigen_product{}, my.floats, my.floats, 2 * my.flat);
#elif MISUSE == 5   // is an expression
  grpo(on, rewards, my.floats.rowwise().reverse()).get();
#elif MISUSE == 6   // a view of a temporary container would dangle
  grpo(on, rewards, Eigen::MatrixXf(2, 2)).get();
#elif MISUSE == 7   // an output must be writable
  grpo(on, rewards, std::as_const(my.floats)).get();
#elif MISUSE == 8   // the output must hold float or double
  returns(on, batch(column::token_rewards = my.floats), my.integers).get();
#elif MISUSE == 9   // must all hold float, or all double
  returns(on, batch(column::token_rewards = my.doubles), my.floats).get();
#elif MISUSE == 10  // a token column must hold float
  static_cast<void>(returns(on, batch(column::token_rewards = my.integers)));
#elif MISUSE == 11  // offsets and masks must hold integers
  static_cast<void>(
      returns(on, batch(column::token_rewards = my.floats, column::mask = my.floats)));
#elif MISUSE == 12  // tokens and masks must hold integers
  stats(on, my.floats, my.flat, output::logprobs = my.flat).get();
#elif MISUSE == 13  // packs its bits
  stats(on, my.floats, my.ids, column::mask = my.bits, output::logprobs = my.flat).get();
#elif MISUSE == 14  // this is no array that the library knows
  stats(on, my.floats, my.linked, output::logprobs = my.flat).get();
#elif MISUSE == 15  // this is no array that the library knows
  const group_index groups(on, my.linked);
#elif MISUSE == 16  // a column is one array, not a list of them
  static_cast<void>(returns(on, batch(column::token_rewards = my.nested)));
#elif MISUSE == 17  // this pipeline needs groups
  static_cast<void>(grpo(on, batch(column::reward = my.flat)));
#elif MISUSE == 18  // no column shows the result's shape
  static_cast<void>(pipeline(grpo, advantage::broadcast{})(
      on, batch(column::reward = my.floats, column::offsets = my.ids)));
#elif MISUSE == 19  // a call takes its arrays in a batch
  grpo(on, my.floats, my.floats).get();
#elif MISUSE == 20  // a call takes its arrays in a batch
  static_cast<void>(grpo(on, my.floats));
#elif MISUSE == 21  // must have one element type
  const head model(eigen_product{}, my.floats, my.doubles);
#else
  stats(on, my.doubles.cast<float>(), my.ids, output::logprobs = my.flat).get();
#endif
}
