"""Fits a VAE to a store's observations. No stage does this; users call it from Python."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from rollcast.data.rollouts import Rollouts
from rollcast.data.splits import Split
from rollcast.errors import RollcastError
from rollcast.maths.moments import mean_and_deviation
from rollcast.models.autoencoder import Autoencoder
from rollcast.nets.device import generator, pick_device
from rollcast.nets.layers import init_uniform
from rollcast.nets.supervised import Examples, Output, SupervisedTask, average
from rollcast.nets.trainer import Trainer
from rollcast.nets.vae import bits_per_dimension
from rollcast.progress import Metrics
from rollcast.settings.compute import ComputeSettings
from rollcast.settings.fit import FitSettings
from rollcast.storage.files import published, publishing
from rollcast.storage.tensors import read_state, write_state

OUTPUTS = [Output(name, average) for name in ("nll", "kl")]
OWN_FILES = {f"{name}.{kind}" for name in ("vae", "trainer") for kind in ("json", "safetensors")}


@dataclass(frozen=True)
class Epoch:
    number: int  # from 1
    metrics: Metrics
    step_losses: list[float]
    vae: Autoencoder


def fit_vae(
    rollouts: Rollouts,
    folder: str | Path | None = None,
    *,
    latent: int = 10,
    hidden: int | Sequence[int] = 512,
    decoder: Literal["normal", "bernoulli"] = "normal",
    prior: tuple[float, float] = (0.0, 1.0),
    epochs: int = 20,
    batch: int = 128,
    learning_rate: float = 1e-3,
    seed: int = 0,
    checkpoint_every: int = 5,
    resume: bool = False,
    callback: Callable[[Epoch], object] | None = None,
    device: Literal["auto", "cpu", "cuda"] = "cpu",
) -> Autoencoder:
    """Train on the observations, and write a checkpoint to `folder` now and then and at the end.

    `prior` is a mean and a deviation. `resume` goes on from the checkpoint, up to `epochs`.
    """
    hidden = [hidden] if isinstance(hidden, int) else hidden
    sizes = {"latent": latent, "hidden": min(hidden, default=1), "epochs": epochs, "batch": batch}
    sizes |= {"checkpoint_every": checkpoint_every}
    for name, value in (sizes | {"learning_rate": learning_rate, "prior": prior[1]}).items():
        if not value > 0:
            raise RollcastError(f"fit_vae: {name} holds {value}. Give a number above 0.")
    vae = Autoencoder(
        rollouts.spec, latent=latent, hidden=list(hidden), decoder=decoder, prior=list(prior)
    )
    train, holdout = (_examples(rollouts, split, latent) for split in (Split.TRAIN, Split.HOLDOUT))
    _fit_scale(vae, train.inputs[0], decoder)
    init_uniform(vae, generator(seed, "vae"))
    if device not in ("auto", "cpu", "cuda"):
        raise RollcastError(f"fit_vae: device is {device!r}. Choose 'auto', 'cpu' or 'cuda'.")
    vae.to(place := pick_device(ComputeSettings(device=device)))
    train, holdout = train.to(place), holdout.to(place)
    settings = FitSettings(
        batch=batch, learning_rate=learning_rate, anneal=False, epoch_updates=None
    )
    trainer = Trainer("vae", vae, 1, settings, section="")
    fit = vae.config | {"rows": len(train.inputs[0]), "columns": vae.size, "batch": batch}
    if folder is not None:
        _open(published(Path(folder).resolve()), trainer, fit, resume)
    task = SupervisedTask(trainer, OUTPUTS, train, holdout if len(holdout[0][0]) else train, seed)
    length = math.ceil(task.sources[0] / batch)
    for progress in task.fit(epochs * length, stop=epochs * length):
        number = progress.done // length
        if folder is not None and (number % checkpoint_every == 0 or number == epochs):
            with publishing(Path(folder).resolve()) as draft:
                vae.save(draft)
                write_state(draft, "trainer", trainer.state_dict() | {"fit": fit})
        if callback:
            callback(Epoch(number, _metrics(progress.metrics, vae.size), trainer.step_losses, vae))
    return vae.requires_grad_(False)


def _examples(rollouts: Rollouts, split: Split, latent: int) -> Examples:
    rows, image = np.flatnonzero(rollouts.split == split), rollouts.image
    pixels = np.zeros((len(rows), 0), "u1") if image is None else image[rows]
    noise = torch.randn(len(rows), latent, generator=generator(0, "codes"))
    inputs = [torch.from_numpy(rollouts.observation[rows]), torch.from_numpy(pixels).flatten(1)]
    return Examples([*inputs, noise], [noise[:, :0]] * len(OUTPUTS))


def _fit_scale(vae: Autoencoder, readings: torch.Tensor, decoder: str) -> None:
    if decoder not in ("normal", "bernoulli"):
        raise RollcastError(f"fit_vae: decoder is {decoder!r}. Choose 'normal' or 'bernoulli'.")
    if not len(readings):
        raise RollcastError("fit_vae: these rollouts have no training rows. Collect some first.")
    if decoder == "normal":
        moments, count = mean_and_deviation(readings.numpy()), readings.shape[1]
        vae.inputs.mean[:count], vae.inputs.deviation[:count] = map(torch.from_numpy, moments)
    elif ((readings < 0) | (readings > 1)).any():
        raise RollcastError(
            "fit_vae: a Bernoulli decoder needs pixels, or readings from 0 to 1. Use 'normal'."
        )


def _open(folder: Path, trainer: Trainer, fit: Mapping[str, object], resume: bool) -> None:
    if folder.is_file() or {path.name for path in folder.glob("*")} - OWN_FILES:
        raise RollcastError(f"fit_vae: {folder} holds other files. Name a folder of its own.")
    if resume and (folder / "vae.json").exists():
        saved = read_state(folder, "trainer")
        if saved["fit"] != fit:
            raise RollcastError(
                f"fit_vae: {folder} holds another fit, of {saved['fit']}. Pass the same arguments "
                "and data, or name another folder."
            )
        trainer.load_state_dict(saved)


def _metrics(reported: Metrics, dimensions: int) -> Metrics:
    nats: Metrics = {}
    for part in ("", "holdout_"):
        nats |= {f"{part}{name}": reported[f"vae/{part}{name}_loss"] for name in ("nll", "kl")}
        nats[f"{part}loss"] = nats[f"{part}nll"] + nats[f"{part}kl"]
    return nats | {f"{name}_bits": bits_per_dimension(v, dimensions) for name, v in nats.items()}
