"""What becomes of each of GRPOConfig's settings."""

import dataclasses
import warnings
from typing import Any

from trl import GRPOConfig

from ..objective import Objective

#: TRL or transformers acts on these, and the adapter needs to know nothing of them.
_STOCK = """
output_dir num_train_epochs learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps
warmup_ratio optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon optim_target_modules
average_tokens_across_devices max_grad_norm label_smoothing_factor bf16_full_eval fp16_full_eval
tf32 gradient_checkpointing torch_compile torch_compile_backend torch_compile_mode use_liger_kernel
liger_kernel_config use_cache torch_empty_cache_steps auto_find_batch_size logging_strategy
logging_steps logging_first_step logging_dir log_on_each_node logging_nan_inf_filter
include_num_input_tokens_seen log_level log_level_replica disable_tqdm report_to run_name project
trackio_space_id trackio_bucket_id trackio_static_space_id eval_strategy eval_steps eval_delay
prediction_loss_only eval_on_start eval_do_concat_batches eval_use_gather_object
eval_accumulation_steps include_for_metrics batch_eval_metrics save_only_model save_strategy
save_steps save_on_each_node save_total_limit enable_jit_checkpoint push_to_hub hub_token
hub_private_repo hub_model_id hub_strategy hub_always_push hub_revision load_best_model_at_end
metric_for_best_model greater_is_better ignore_data_skip restore_callback_states_from_checkpoint
full_determinism data_seed use_cpu accelerator_config parallelism_config dataloader_drop_last
dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers
dataloader_prefetch_factor label_names train_sampling_strategy length_column_name
ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_backend
ddp_timeout debug skip_memory_metrics do_train do_eval do_predict resume_from_checkpoint local_rank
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
per_device_train_batch_size per_device_eval_batch_size bf16 fp16 fsdp fsdp_config deepspeed seed
gradient_checkpointing_kwargs ds3_gather_for_generation trust_remote_code disable_dropout
neftune_noise_alpha remove_unused_columns chat_template_kwargs temperature top_p top_k min_p
repetition_penalty generation_kwargs max_completion_length use_vllm vllm_structured_outputs_regex
max_steps shuffle_dataset generation_batch_size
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
gradient_accumulation_steps steps_per_generation num_iterations beta use_bias_correction_kl
entropy_coef use_adaptive_entropy entropy_target top_entropy_quantile off_policy_mask_threshold
vllm_importance_sampling_correction vllm_importance_sampling_mode vllm_importance_sampling_clip_max
vllm_importance_sampling_clip_min router_aux_loss_coef cast_lm_head_to_fp32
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
        and each.default is not dataclasses.MISSING
        and getattr(args, each.name, each.default) != each.default
    ]
    for name in (name for name in changed if name not in CLASSED):
        warnings.warn(
            f"{name} is set, but is newer than calibrant, whose methods may not follow it",
            stacklevel=3,
        )
    for name, values in getattr(method, "_honours", {}).items():
        if getattr(args, name) not in values:
            raise ValueError(
                f"{name} is {getattr(args, name)!r}, but {type(method).__name__} takes only "
                f"{' or '.join(map(repr, values))}"
            )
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
