// TRAC and RLPR advantages from a real model, through llama.cpp's C API. The logits are read where
// llama.cpp leaves them. write_gguf.py makes the file for SmolLM2.
#include <llama-cpp.h>

#include <cstdio>
#include <string>
#include <vector>

#include <calibrant/calibrant.hpp>

using namespace calibrant;

// The log-probs and entropies of the model's replies, packed one after another.
struct scores {
  std::vector<float> logprobs, entropy;
  std::vector<std::size_t> offsets{0};

  void add(backend::cpu& on, llama_context* model, const std::string& question,
           const std::string& start, const std::string& reply) {
    const llama_vocab* vocab = llama_model_get_vocab(llama_get_model(model));
    const std::string chat =
        "<|im_start|>user\n" + question + "<|im_end|>\n<|im_start|>assistant\n";
    std::vector<llama_token> ids((chat + start + reply).size());
    const auto tokenize = [&](const std::string& text, int at) {
      const int bytes = static_cast<int>(text.size());
      return llama_tokenize(vocab, text.data(), bytes, ids.data() + at, bytes, false, true);
    };
    const int first = tokenize(chat + start, 0), rows = tokenize(reply, first);

    // A token is predicted at the position before it, and only the reply's tokens need logits.
    std::vector<std::int8_t> wanted(ids.size(), 1);
    std::fill_n(wanted.begin(), first - 1, 0);
    llama_batch input = llama_batch_get_one(ids.data(), first + rows - 1);
    input.logits = wanted.data();
    llama_memory_clear(llama_get_memory(model), false);
    if (llama_decode(model, input) != 0) throw error("llama.cpp could not decode the reply");
    const view logits(llama_get_logits(model), {rows, llama_vocab_n_tokens(vocab)});

    const std::size_t end = logprobs.size();
    offsets.push_back(end + static_cast<std::size_t>(rows));
    logprobs.resize(offsets.back());
    entropy.resize(offsets.back());
    const view sampled(ids.data() + first, {rows});
    const view new_logprobs(&logprobs[end], {rows}), new_entropy(&entropy[end], {rows});
    token_stats{}(on, logits, sampled, output::logprobs = new_logprobs,
                  output::entropy = new_entropy)
        .get();
  }
};

int main(int count, char** arguments) {
  llama_backend_init();
  const char* file = count == 2 ? arguments[1] : "";
  const llama_model_ptr weights(llama_model_load_from_file(file, llama_model_default_params()));
  if (!weights) return std::fputs("usage: with_llama MODEL.gguf\n", stderr), 2;
  llama_context_params settings = llama_context_default_params();
  settings.type_k = settings.type_v = GGML_TYPE_F32;          // float16 would blur the log-probs,
  settings.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;  // and flash attention rounds to it
  const llama_context_ptr model(llama_init_from_model(weights.get(), settings));

  // One group, written by hand in the place of a sampler. The teacher is the model with a hint.
  const std::string question = "How many legs do 3 dogs have?";
  backend::cpu on;
  scores student, teacher, reference, baseline;
  for (const std::string reply : {"3 * 4 = 12.", "3 * 2 = 6.", "They have 12.", "They have 4."}) {
    student.add(on, model.get(), question, "", reply);
    teacher.add(on, model.get(), question + " Hint: it is 12.", "", reply);
    reference.add(on, model.get(), question, reply + " Answer: ", "12");
    baseline.add(on, model.get(), question, "Answer: ", "12");
  }
  const std::vector<float> rewards{1, 0, 1, 0}, pass_rates(4, 0.9F);
  const group_index groups(on, fixed_groups{.rollouts = 4, .size = 4});
  const batch taught(groups, column::reward = rewards, column::teacher_pass_rate = pass_rates,
                     column::offsets = student.offsets, column::logprobs = student.logprobs,
                     column::teacher_logprobs = teacher.logprobs,
                     column::teacher_entropy = teacher.entropy);
  const batch answered(groups, column::reference_offsets = reference.offsets,
                       column::reference_logprobs = reference.logprobs,
                       column::baseline_logprobs = baseline.logprobs);
  for (const float of_token : recipes::trac()(on, taught)) std::printf("TRAC %.5f\n", of_token);
  for (const float of_reply : recipes::rlpr()(on, answered)) std::printf("RLPR %.5f\n", of_reply);
}
