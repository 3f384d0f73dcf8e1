import math

import numpy as np
import pytest
import torch
from scipy import stats

import rollcast
from plants import rollouts_of
from rollcast.nets.device import generator
from rollcast.nets.vae import DiagonalNormal, Vae, bits_per_dimension
from support import PPO, files_in, learn, tiny

SMALL = {"latent": 1, "hidden": (32,), "learning_rate": 1e-2}


def on_a_line(count=1000):
    along = np.random.default_rng(0).normal(size=(count, 1))
    rows = np.hstack([1000 + 5 * along, -along]) + np.random.default_rng(1).normal(
        0, 0.05, (count, 2)
    )
    return rollouts_of(rows, along, rows)


@pytest.mark.parametrize("x", [0.0, 1.5])
def test_with_the_exact_posterior_the_loss_is_the_negative_log_likelihood(x):
    vae = Vae(1, 1, [], "fixed").requires_grad_(False)
    vae.encoder[0].weight[:, 0] = torch.tensor([0.5, 0.0])
    vae.encoder[0].bias[:] = torch.tensor([0.0, math.log(0.5)])
    vae.decoder[0].weight[:], vae.decoder[0].bias[:] = 1.0, 0.0
    noise = torch.randn(200_000, 1, generator=generator(0))
    loss = sum(vae.losses(torch.full_like(noise, x), noise)).mean().item()
    assert loss == pytest.approx(-stats.norm(0, 2**0.5).logpdf(x), abs=0.01)
    assert bits_per_dimension(6 * math.log(2), 3) == pytest.approx(2)


def test_the_kl_from_another_prior_is_torchs():
    normal = torch.distributions.Normal
    expected = torch.distributions.kl_divergence(normal(0.3, 0.5), normal(-1.0, 2.0))
    torch.testing.assert_close(
        DiagonalNormal.of(torch.tensor([0.3, math.log(0.25)])).kl(-1, 2), expected
    )


def test_it_reconstructs_and_samples_in_the_datas_units(tmp_path):
    rollouts, epochs = on_a_line(), []
    rollcast.fit_vae(rollouts, tmp_path, epochs=60, callback=epochs.append, **SMALL)
    vae = rollcast.load_vae(tmp_path)
    assert np.abs(vae.reconstruct(rollouts.observation) - rollouts.observation).mean() < 0.3
    assert vae.encode(rollouts.to_polars())[0].shape == (1000, 1)
    drawn = vae.sample(2000, full=True)
    assert (
        drawn.std(axis=0) == pytest.approx([5, 1], rel=0.15) and np.corrcoef(drawn.T)[0, 1] < -0.95
    )
    assert [epoch.number for epoch in epochs] == list(range(1, 61))
    assert len(epochs[0].step_losses) == 8
    # No model beats the entropy of the normal that made the rows.
    entropy = stats.multivariate_normal(cov=np.cov(rollouts.observation.T)).entropy()
    metrics = epochs[-1].metrics
    assert entropy - 0.2 < metrics["holdout_loss"] < entropy + 1
    assert metrics["loss_bits"] == pytest.approx((metrics["nll"] + metrics["kl"]) / math.log(4))


def test_a_checkpoint_resumes_to_the_same_bytes(tmp_path):
    def interrupt(epoch):
        if epoch.number == 3:
            raise KeyboardInterrupt

    options = {"epochs": 5, "checkpoint_every": 2, **SMALL}
    rollcast.fit_vae(on_a_line(), tmp_path / "straight", **options)
    with pytest.raises(KeyboardInterrupt):
        rollcast.fit_vae(on_a_line(), tmp_path / "broken", callback=interrupt, **options)
    seen = []
    rollcast.fit_vae(on_a_line(), tmp_path / "broken", resume=True, callback=seen.append, **options)
    assert [epoch.number for epoch in seen] == [3, 4, 5]
    assert files_in(tmp_path / "broken") == files_in(tmp_path / "straight")


def test_a_bernoulli_decoder_takes_pixels_and_rnd_reads_its_codes(tmp_path):
    task = PPO | {"env.id": "toy_envs:Camera", "collect.steps": 100}
    rollouts = rollcast.collect(tiny(task))
    vae = rollcast.fit_vae(rollouts, tmp_path / "vae", decoder="bernoulli", epochs=2, **SMALL)
    assert set(np.unique(vae.sample(5, full=True))) == {0, 255}
    bonus = {"bonus.kind": "rnd", "bonus.rnd.input": "latent", "bonus.encoder": f"{tmp_path}/vae"}
    encoder = learn(tiny(task | bonus), tmp_path).learner.bonus.encoder
    assert np.array_equal(encoder.sample(3), vae.sample(3))
    with pytest.raises(rollcast.RollcastError, match=r"bonus\.encoder.*other observations"):
        learn(tiny(PPO | bonus), tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"decoder": "bernoulli"}, "from 0 to 1"), ({"latent": 0}, "latent"), ({}, "other files")],
)
def test_bad_arguments_are_refused_and_no_file_is_lost(tmp_path, options, message):
    (tmp_path / "log.csv").write_text("mine")
    with pytest.raises(rollcast.RollcastError, match=message):
        rollcast.fit_vae(on_a_line(), tmp_path, **options)
    assert (tmp_path / "log.csv").read_text() == "mine"
