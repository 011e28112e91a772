"""The recipes judge, label_budget, turns and tree."""

from support import ProgramTest


def judged(rewards, judges):
    return [{"group": "p", "reward": r, "judge": j} for r, j in zip(rewards, judges, strict=True)]


def node(name, parent, value=0.5, group=0, **more):
    return {"group": group, "id": name, "parent": parent, "value": value, **more}


def episode(progress, safe, **more):
    return {"group": 0, "reward": 1, "progress": progress, "safe": safe, **more}


class Judges(ProgramTest):
    def test_the_additive_form(self):
        lines = judged([1, 1, 0, 0], [0.9, 0.5, 0.6, 0.1])
        self.assert_near(self.results("judge", lines), [1.070739, 0.921766, -0.903145, -1.089360])
        alone = self.results("judge", lines, "--set", "judge_weight=0")
        self.assert_near(alone, [0.5 / 0.5001] * 2 + [-0.5 / 0.5001] * 2)

    def test_the_label_budget(self):
        lines = judged([1, 0, None, None], [0.8, 0.6, 0.5, 0.1])
        del lines[3]["reward"]
        self.assert_near(self.results("label_budget", lines), [1.5, -1.1, 0, -0.4])

    def test_turns_in_one_line_or_several(self):
        first = episode([0.4, 1], [1, 1])
        whole = self.results("turns", [first, episode([0.2, 0.9, 1], [1, 0.1, 1])])
        self.assert_near(whole, [[0.81, 0.71], [-0.81, -0.71, -0.45]])
        parts = [episode([0.2, 0.9], [1, 0.1], episode="b"), first, episode([1], [1], episode="b")]
        self.assert_near(self.results("turns", parts), [[-0.81, -0.71], [0.81, 0.71], [-0.45]])
        setback = [episode([0.9, 0], safe, reward=0) for safe in ([1, 1], [1, 0.1])]
        self.assert_near(self.results("turns", setback, "--set", "gate_losses=1")[1], [0.405] * 2)

    def test_a_tree_whose_ids_recur_in_another_group(self):
        lines = [
            node(1, "a", reward=1),
            node("a", None, 0.6),
            node("a", None, group=1),
            node("b", None, 0.2),
            {"group": 0, "id": 2.0, "parent": "a", "reward": False},
        ]
        self.assert_near(self.results("tree", lines), [0.848527, 0.707105, 0, -0.707105, -0.565685])

    def test_bad_input(self):
        for words, recipe, lines in [
            ("line 2, judge: is out of range", "judge", judged([1, 0], [1, 1.2])),
            ("line 1, judge: is absent", "label_budget", [{"group": 0, "reward": 1}]),
            ("line 1, safe[1]: is out of range", "turns", [episode([0, 1], [1, -0.1])]),
            ("line 1, safe: has 1 values, but progress has 2", "turns", [episode([0, 1], [1])]),
            ("line 2, id: is repeated", "tree", [node(1, None), node(1, None)]),
            ("line 1, parent: is missing", "tree", [node(1, 2), node(2, None, group=1)]),
            ("line 2, parent: is part of a cycle", "tree", [node(0, 1), node(1, 2), node(2, 1)]),
            ("line 1, parent: is absent", "tree", [{"group": 0, "id": 1, "value": 0}]),
            ("line 1, id: is null", "tree", [node(None, None)]),
            ("1 is a string here but a number on line 1", "tree", [node(1, None), node(2, "1")]),
        ]:
            self.assert_refused(words, recipe, lines)
