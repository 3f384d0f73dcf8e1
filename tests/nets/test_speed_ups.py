"""What makes an update faster must leave its results alone."""

import pytest
import torch

from rollcast.nets.compiler import clamp
from rollcast.nets.device import generator
from rollcast.nets.mlp import WIDE, BatchedMlp
from rollcast.nets.mode import MODE


@pytest.mark.parametrize("limits", [(-1.0, 1.0), (-torch.ones(4), torch.ones(4))])
def test_a_compiled_clamp_passes_gradients_within_its_limits_and_saves_no_mask(limits):
    values, saved = torch.tensor([-3.0, -0.5, 0.25, 2.0], requires_grad=True), []
    traced = torch.compile(
        lambda x: clamp(2 * x, *limits), backend="aot_eager_decomp_partition", fullgraph=True
    )
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        clamped = traced(values)
    clamped.sum().backward()
    assert clamped.tolist() == [-1, -1, 0.5, 1] and values.grad.tolist() == [0, 2, 2, 0]
    assert {tensor.dtype for tensor in saved} == {torch.float32}


@pytest.mark.parametrize(
    ("columns", "compiles", "is_exact"),
    [(WIDE - 1, True, True), (WIDE, False, True), (WIDE, True, False)],
)
def test_outer_layers_use_bfloat16_only_if_wide_and_compiled(
    columns, compiles, is_exact, monkeypatch
):
    net, rng = BatchedMlp(2, [columns, WIDE, columns]), generator(0)
    net.init_uniform(rng)
    rows = torch.randn(2, 8, columns, generator=rng)
    exact = net(rows)
    monkeypatch.setattr(MODE, "is_reduced", True)
    monkeypatch.setattr(MODE, "compiles", compiles)
    rough = net(rows)
    torch.testing.assert_close(rough, exact, atol=0.01, rtol=0)  # which compares their types too
    assert torch.equal(rough, exact) == is_exact
