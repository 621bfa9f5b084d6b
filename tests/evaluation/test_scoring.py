import numpy as np
import pytest

from flowrl.base.rates import paired_test, wilson
from flowrl.evaluation.scoring import Evaluation, jerk
from flowrl.rollout.records import Episode, Start


def test_wilson_intervals():
    assert wilson(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
    assert wilson(0, 20) == pytest.approx((0, 0.1611), abs=1e-4)


def test_the_paired_test_counts_only_disagreements():
    policy, baseline = np.array([[1] * 5 + [0] + [1] * 30, [0] * 5 + [1] + [1] * 30], dtype=bool)
    assert paired_test(policy, baseline).as_dict() == {"gained": 5, "lost": 1, "p_value": pytest.approx(14 / 64)}
    assert paired_test(policy, policy).p_value == 1


def test_jerk_is_the_third_derivative_across_chunks():
    cubic = (np.arange(8)[:, None] / 10) ** 3
    assert jerk(Episode(Start(0), 0, executed=[4, 4], actions=[cubic[:4], cubic[4:]]), fps=10) == pytest.approx(6)


def test_a_summary_has_time_to_success_and_each_task():
    def episode(task, success, steps):
        return Episode(Start(0), 0, task, success=success, executed=[steps], actions=[np.zeros((steps, 1))])

    summary = Evaluation([episode("a", True, 10), episode("a", True, 30), episode("b", False, 99)], 10).summary()
    summary = summary.as_dict()
    assert (summary["successes"], summary["episodes"], summary["seconds_to_success"]) == (2, 3, 2)
    assert {task: each["successes"] for task, each in summary["tasks"].items()} == {"a": 2, "b": 0}
