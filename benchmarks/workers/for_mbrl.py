"""mbrl-lib's ensemble update, with the optimiser that its trainer makes."""

import torch
from mbrl.models import GaussianMLP, ModelTrainer
from serving import serve


def ensemble(clock, states, actions, members, width, batch, **_):
    silu = {"_target_": "torch.nn.SiLU"}
    sizes = {"num_layers": 4, "ensemble_size": members, "hid_size": width}
    model = GaussianMLP(states + actions, 1 + states, "cpu", activation_fn_cfg=silu, **sizes)
    optimizer = ModelTrainer(model, optim_lr=1e-3, weight_decay=0.0).optimizer
    inputs, labels = (torch.randn(members, batch, n) for n in (states + actions, 1 + states))
    while True:
        clock.lap()
        model.update(inputs, optimizer, labels)


if __name__ == "__main__":
    serve(ensemble)
