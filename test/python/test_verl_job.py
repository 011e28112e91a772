"""The driver of a verl job: its default config, its trainer, and its queue on a local Ray."""

import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
import ray
import torch
import transfer_queue
from hydra import compose, initialize_config_dir
from verl.experimental.agent_loop.agent_loop import AgentLoopMetrics, AgentLoopOutput
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.trainer.ppo.v1 import get_trainer_cls
from verl.utils.tensordict_utils import list_of_dict_to_tensordict


def trainer_for(estimator, *overrides):
    with initialize_config_dir(str(files("verl.trainer") / "config"), version_base=None):
        config = compose(
            "ppo_trainer", [f"algorithm.adv_estimator=calibrant_{estimator}", *overrides]
        )
    return get_trainer_cls(config.trainer.v1.trainer_mode)(config)


@pytest.fixture(scope="module")
def step():
    """Runs the trainer's advantage step on rows as agent loops give them, padded to eight."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        ray.init(
            num_cpus=4,
            include_dashboard=False,
            object_store_memory=10**8,
            _node_ip_address="127.0.0.1",
        )
        transfer_queue.init()
    partitions = iter(range(99))

    def run(trainer, rows):
        made = []
        for key, reward, own, extra_fields, columns in rows:
            output = AgentLoopOutput(
                prompt_ids=[1, 2],
                response_ids=[3] * len(own),
                response_mask=[1] * len(own),
                reward_score=reward,
                metrics=AgentLoopMetrics(),
                extra_fields=extra_fields,
            ).as_dict()
            ids = torch.cat([output["prompts"], output["responses"]])
            shared = {
                "input_ids": ids,
                "attention_mask": ids * 0 + 1,
                "position_ids": torch.arange(len(ids)),
                "loss_mask": output["response_mask"],
            }
            made.append(
                output
                | shared
                | {"uid": key[0], "rollout_log_probs": torch.tensor(own), "num_turns": 1}
                | columns
            )
        keys, tags, partition = (
            [row[0] for row in rows],
            [{"seq_len": 4}] * len(rows),
            f"step{next(partitions)}",
        )
        for key, row, tag in zip(keys, made, tags, strict=True):  # each loop stores its own
            transfer_queue.kv_batch_put([key], partition, list_of_dict_to_tensordict([row]), [tag])
        batch = upsample_batch_to_divisible_size(
            transfer_queue.KVBatchMeta(keys=keys, tags=tags, partition_id=partition), 8, 0
        )
        old = [
            {"old_log_probs": torch.tensor(each)}
            for each in [row[2] for row in rows] + [[0.0]] * (8 - len(rows))
        ]
        transfer_queue.kv_batch_put(batch.keys, partition, list_of_dict_to_tensordict(old))
        metrics = {}
        trainer._compute_advantage(batch, metrics)
        advantages = transfer_queue.kv_batch_get(keys, partition, ["advantages"])["advantages"]
        return torch.cat(advantages.unbind()), metrics

    yield run
    transfer_queue.close()
    ray.shutdown()


def test_trac_gets_an_agent_loops_teacher_and_counts_an_episode_once(step):
    rows = [
        (
            key,
            reward,
            own,
            {"teacher_logprobs": torch.tensor(taught), "teacher_entropy": entropy},
            {"extra_info": {"teacher_pass_rate": 0.75}},
        )
        for key, reward, own, taught, entropy in [
            ("p_0_0", 0, [-1.0], [-0.5], [0.0]),
            ("p_1_0", 0, [-0.5, -0.5], [-0.5, -8.0], [0.5, 0.0]),
            ("p_0_1", 1, [-2.0], [-1.0], [1.0]),
        ]
    ]
    got, metrics = step(trainer_for("trac", "+algorithm.calibrant.clip=4"), rows)
    np.testing.assert_allclose(got, [0.744606, -0.707106, -1.007106, 0.734697], atol=2e-6)
    assert metrics["calibrant/expertise"] == 0.75


def test_turns_get_an_agent_loops_lists_in_the_order_of_its_rows(step):
    rows = [
        ("p_0_1", 1, [-1.0], {"progress": [1]}, {}),
        ("p_1_0", 0, [-1.0, -1.0], {"progress": [0.2]}, {}),
        ("p_0_0", 1, [-1.0], {"progress": [0.5]}, {}),
    ]
    np.testing.assert_allclose(step(trainer_for("turns"), rows)[0], [0.5, -0.9, -0.9, 0.9], 1e-6)
    with pytest.raises(ValueError, match="lambda is 2"):
        trainer_for("rlsd", "+algorithm.calibrant.lam=2")


def test_trac_gets_verls_own_teacher(step):
    def rows(k):
        # Row 1 is for the first token of the response, and row 2, which lacks it, for the second.
        ids = torch.tensor([[2, 9], [3, 9], [8, 9], [0, 0]])[:, :k]
        logprobs = torch.tensor([[0.1, 0.1], [0.5, 0.25], [0.5, 0.5], [1, 1]]).log()[:, :k]
        fields = {
            "teacher_ids": ids,
            "teacher_logprobs": logprobs,
            "reward_extra_info": {"teacher_pass_rate": 1},
        }
        return [(f"p_{i}_0", 1, [-2.0, -2.0], dict(fields), {}) for i in range(2)]

    gap = 0.1 * (np.log(0.5) + 2)
    np.testing.assert_allclose(
        step(trainer_for("trac"), rows(2))[0], [gap * 2**-1.5, 0] * 2, atol=1e-6
    )
    # With the second token's rivals at -3 and -4, the teacher gives it -4 at most.
    doubted = rows(2)
    doubted[0][3]["teacher_logprobs"][2] = torch.tensor([-3.0, -4.0])
    np.testing.assert_allclose(
        step(trainer_for("trac", "+algorithm.calibrant.confidence=False"), doubted)[0],
        [gap, 0.1 * (-4 + 2)] * 2,
        atol=1e-6,
    )
    with pytest.raises(ValueError, match=r"confidence=False.*loss_mode=forward_kl_topk"):
        step(trainer_for("trac"), rows(1))
    np.testing.assert_allclose(
        step(trainer_for("trac", "+algorithm.calibrant.confidence=False"), rows(1))[0],
        [gap, 0] * 2,
        atol=1e-6,
    )
    with pytest.raises(ValueError, match=r"temperature 0\.7"):
        step(trainer_for("trac", "actor_rollout_ref.rollout.temperature=0.7"), rows(2))


def test_verls_distillation_loss_may_not_undo_the_estimator():
    on, loss = "distillation.enabled=True", "distillation.distillation_loss"
    silent, alone = f"{loss}.distillation_loss_coef=0", f"{loss}.use_task_rewards=False"
    for overrides in ([on], [on, silent, alone]):
        with pytest.raises(ValueError, match="distillation_loss_coef=0 and use_task_rewards=True"):
            trainer_for("trac", *overrides)
    with pytest.raises(ValueError, match="would ignore the advantages of calibrant_grpo"):
        trainer_for("grpo", on, alone)
    assert trainer_for("trac", on, silent).use_teacher_policy
    assert trainer_for("grpo", on).use_teacher_policy


def test_a_score_of_none_is_missing(step):
    rows = [(f"p_{i}_0", x, [-1.0] * (1 + i), {}, {}) for i, x in enumerate([1, None, 0, None])]
    np.testing.assert_allclose(
        step(trainer_for("rloo"), rows)[0], [1, 0, 0, -1, -1, -1, 0, 0, 0, 0]
    )


def test_a_judge_in_a_column_and_padding_that_does_not_count(step):
    rows = [(f"p_{i}_0", 1 - i, [-1.0] * (1 + i), {}, {"judge": 0.5}) for i in range(2)]
    got, metrics = step(trainer_for("judge"), rows)
    np.testing.assert_allclose(got, [1, -1, -1], atol=3e-4)
    assert metrics["calibrant/flat_groups"] == 0
    with pytest.raises(ValueError, match="ReMax has no baseline"):
        step(trainer_for("remax"), rows)


def test_a_saved_mix_gets_the_reward_functions_keys(step, saved_mix):
    mix, path = saved_mix
    rows = [
        (f"p_{i}_0", 1.0, [-1.0] * (1 + i), {"reward_extra_info": {"grade": 4 * i}}, {})
        for i in range(2)
    ]
    low, high = mix.predictions({"reward": [1, 1], "grade": [0, 4]}, 2)
    got = step(trainer_for("rloo", f"+algorithm.calibrant.mix='{path}'"), rows)[0]
    np.testing.assert_allclose(got, [low - high, high - low, high - low], atol=1e-6)


def test_gae_turns_the_critic_on_and_an_ignored_setting_is_refused():
    assert trainer_for("gae", "algorithm.lam=0.9").use_critic
    with pytest.raises(
        ValueError, match=r"algorithm\.lam is 0\.9, which calibrant_grpo would ignore"
    ):
        trainer_for("grpo", "algorithm.lam=0.9")


def test_validation_leaves_lists_out():
    fields = {
        "reward": [1.0, 0.0],
        "teacher_logprobs": [[-1.0], [-1.0, -2.0]],
        "label": [1.0, None],
    }
    metrics = trainer_for("trac")._val_metrics_update(["sums"] * 2, ["p"] * 2, fields, [1, 1])
    assert metrics["val-core/sums/reward/mean@2"] == 0.5


def test_verl_loads_the_plugin_and_its_trainers_by_itself():
    program = (
        "from verl.trainer.ppo import core_algos, v1\n"
        "print(*core_algos.ADV_ESTIMATOR_REGISTRY, v1.get_trainer_cls('sync').__mro__)"
    )
    printed = subprocess.check_output([sys.executable, "-c", program])
    assert b" calibrant_trac " in printed
    assert b"CarriesFields" in printed
