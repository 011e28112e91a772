"""What becomes of each setting that GRPOConfig adds to those of transformers."""

import dataclasses
from typing import Any

from transformers import TrainingArguments
from trl import GRPOConfig

from ..objective import Objective

#: TRL acts on these, and the adapter needs to know nothing of them.
_STOCK = """
model_init_kwargs cache_implementation vllm_mode vllm_model_impl vllm_enable_sleep_mode
vllm_server_base_url vllm_server_host vllm_server_port vllm_server_timeout vllm_group_port
vllm_gpu_memory_utilization vllm_max_model_length vllm_tensor_parallel_size sync_ref_model
ref_model_mixup_alpha ref_model_sync_steps entropy_coef_min entropy_coef_max entropy_coef_delta
max_tool_calling_iterations log_completions log_multimodal num_completions_to_print
log_unique_prompts log_completions_hub_repo use_transformers_continuous_batching
transformers_continuous_batching_config use_transformers_paged vllm_importance_sampling_cap
"""
#: A method's own models, prompts and samples follow these.
_MODELS = """
ds3_gather_for_generation trust_remote_code disable_dropout chat_template_kwargs temperature top_p
top_k min_p repetition_penalty generation_kwargs max_completion_length use_vllm
vllm_structured_outputs_regex shuffle_dataset generation_batch_size
"""
#: Advantages follow these, or the method refuses a value.
_ADVANTAGES = """
num_generations num_generations_eval reward_weights scale_rewards multi_objective_aggregation
mask_truncated_completions pad_to_multiple_of
"""
#: These choose the policy's loss, as an `objective` does in their place.
_POLICY = """
loss_type importance_sampling_level epsilon epsilon_high delta sapo_temperature_pos
sapo_temperature_neg vespo_k_pos vespo_lambda_pos vespo_k_neg vespo_lambda_neg
"""
#: Any loss follows these. For some, that takes TRL's own formula.
_TERMS = """
steps_per_generation num_iterations beta use_bias_correction_kl entropy_coef use_adaptive_entropy
entropy_target top_entropy_quantile off_policy_mask_threshold vllm_importance_sampling_correction
vllm_importance_sampling_mode vllm_importance_sampling_clip_max vllm_importance_sampling_clip_min
router_aux_loss_coef cast_lm_head_to_fp32
"""
CLASSED = f"{_STOCK}{_MODELS}{_ADVANTAGES}{_POLICY}{_TERMS}".split()

#: The config's own setting, for each of an objective's terms.
_SET_BY = {
    "kl_weight": "beta",
    "kl": "use_bias_correction_kl",
    "off_policy_limit": "off_policy_mask_threshold",
    "sampler_weight": "vllm_importance_sampling_mode",
    "sampler_level": "vllm_importance_sampling_mode",
    "sampler_floor": "vllm_importance_sampling_clip_min",
    "sampler_cap": "vllm_importance_sampling_clip_max",
}


def check_settings(args: Any, method: Any, objective: Objective | None) -> None:
    changed = [
        each.name
        for each in dataclasses.fields(GRPOConfig)
        if each.init
        and each.name not in TrainingArguments.__dataclass_fields__
        and each.default is not dataclasses.MISSING
        and getattr(args, each.name, each.default) != each.default
    ]
    for name in (name for name in changed if name not in CLASSED):
        raise ValueError(f"{name} is set, but is newer than calibrant, which may not follow it")
    for name, values in method._honours.items():
        if getattr(args, name) not in values:
            raise ValueError(
                f"{name} is {getattr(args, name)!r}, but {type(method).__name__} takes only "
                f"{' or '.join(map(repr, values))}"
            )
    if objective is None and args.loss_type == "dr_grpo" and args.max_completion_length is None:
        raise ValueError('loss_type="dr_grpo" divides by max_completion_length, which is None')
    if objective is None:
        return
    if not isinstance(objective, Objective):
        raise TypeError(
            f"the objective must be a policy's loss, such as objective.Gmpo(), not {objective!r}"
        )
    for name in (name for name in changed if name in _POLICY.split()):
        raise ValueError(f"{name} is set, but the objective takes its place")
    for term, name in _SET_BY.items():
        if getattr(objective, term) != getattr(Objective, term):
            raise ValueError(f"the objective sets {term}; in a trainer, set the config's {name}")
    if objective.entropy_bonus != 0 and (args.entropy_coef != 0 or args.use_adaptive_entropy):
        raise ValueError("both entropy_bonus and entropy_coef are set")
    if objective.aggregate == "constant" and objective.divisor is None:
        raise ValueError("aggregate='constant' needs a divisor")
