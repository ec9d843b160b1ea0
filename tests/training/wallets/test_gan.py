import numpy as np
import pytest
import torch

from txhound_training.wallets.gan import Gan, coverage

CENTRES = np.array([[0, 100], [6, 100], [3, 106]], np.float32)


def a_mixture(rows=1500):
    rng = np.random.default_rng(0)
    return (rng.permutation(CENTRES.repeat(rows // 3, 0)) + rng.normal(0, 0.5, (rows, 2))).astype(
        np.float32
    )


def test_it_learns_every_mode_of_a_mixture_in_the_rows_own_units():
    real = a_mixture()

    samples = Gan.fit(real, steps=700, seed=0, batch_rows=128, learning_rate=0.01).sample(
        1500, seed=0
    )

    near = np.linalg.norm(samples[:, None] - CENTRES, axis=2) < 1.5
    assert near.mean(axis=0).min() > 0.15
    assert near.any(axis=1).mean() > 0.65
    assert coverage(real, samples, seed=0) > 0.85


def test_coverage_is_whole_for_real_rows_and_low_for_collapse_or_noise():
    real = a_mixture()
    one_mode = real[np.linalg.norm(real - CENTRES[0], axis=1) < 2]
    noise = np.random.default_rng(0).normal(real.mean(axis=0), 100, real.shape).astype(np.float32)

    assert coverage(real[:750], real[750:], seed=0) == 1
    assert coverage(real, one_mode, seed=0) == pytest.approx(1 / 3, abs=0.01)
    assert coverage(real, real[:1].repeat(500, axis=0), seed=0) < 0.25
    assert coverage(real, noise, seed=0) == 0


def test_one_seed_gives_one_result_and_leaves_the_global_random_state_alone():
    before = torch.get_rng_state()

    first, again, other = (
        Gan.fit(a_mixture(), steps=5, seed=seed).sample(20, seed=0) for seed in (1, 1, 2)
    )

    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert torch.equal(before, torch.get_rng_state())


def test_wide_rows_keep_their_shape_and_a_constant_column_its_value():
    real = np.random.default_rng(0).normal(size=(200, 60)).astype(np.float32)
    real[:, 7] = 3

    samples = Gan.fit(real, steps=5, seed=0, noise=32, hidden=128).sample(50, seed=0)

    assert (samples.shape, samples.dtype) == ((50, 60), np.float32)
    assert (samples[:, 7] == 3).all()


@pytest.mark.parametrize("rows", [np.empty((0, 3)), np.array([[1, np.nan]]), np.ones(4)])
def test_rows_that_cannot_be_learnt_are_refused(rows):
    with pytest.raises(ValueError, match="finite numbers"):
        Gan.fit(rows, steps=1, seed=0)
