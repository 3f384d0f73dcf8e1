from copy import deepcopy

import numpy as np
import pytest
import torch
from sklearn.metrics import accuracy_score
from torch import nn
from torch.nn import functional

from rollcast import Output, RollcastError, SupervisedTrainer, accuracy, binary_accuracy

ROWS = np.random.default_rng(0).normal(size=(300, 2))
SUMS, SIGNS = ROWS.sum(axis=1, keepdims=True), (ROWS[:, :1] > 0).astype(float)
OUTPUTS = [
    Output("sum"),
    Output("sign", functional.binary_cross_entropy_with_logits, 2.0, {"accuracy": accuracy}),
]


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Linear(2, 16), nn.Dropout(0.1), nn.Linear(16, 2))

    def forward(self, rows):
        return self.layers(rows).split(1, dim=1)


def test_it_learns_both_outputs_and_scores_them_as_sklearn_does():
    trainer = SupervisedTrainer(TwoHeads(), OUTPUTS, batch=32, learning_rate=0.02)
    train, validation = ((ROWS[rows], [SUMS[rows], SIGNS[rows]]) for rows in np.s_[:200, 200:])
    history = trainer.fit(train, validation, epochs=15)
    sums, logits = trainer.predict(validation[0], batch=7)
    scores = trainer.evaluate(*validation)
    assert scores["sign_accuracy"] == pytest.approx(accuracy_score(SIGNS[200:], logits > 0))
    assert scores["sum_loss"] == pytest.approx(np.mean((sums - SUMS[200:]) ** 2), rel=1e-3)
    assert scores["sign_accuracy"] > 0.95 and scores["sum_loss"] < 0.02
    assert scores["loss"] <= 1.011 * min(epoch["validation_loss"] for epoch in history)


def test_a_state_from_the_middle_of_a_fit_goes_on_to_the_same_end():
    first, second, states = *(SupervisedTrainer(TwoHeads(), OUTPUTS) for _ in range(2)), []
    pair = ROWS, [SUMS, SIGNS]
    first.fit(pair, epochs=3, callback=lambda _: states.append(deepcopy(first.state_dict())))
    second.load_state_dict(states[0])
    assert len(second.fit(pair, epochs=3)) == 2
    torch.testing.assert_close(second.net.state_dict(), first.net.state_dict(), rtol=0, atol=0)


def test_accuracy_takes_classes_by_number_one_hot_or_as_one_logit():
    logits, classes = torch.tensor([[2.0, -1], [-3, 1], [1, -1]]), torch.tensor([0, 1, 1])
    for labels in classes, classes[:, None], torch.eye(2)[classes]:
        assert accuracy(logits, labels) == accuracy(logits[:, 1:], classes) == pytest.approx(2 / 3)
    assert binary_accuracy(logits, torch.tensor([[1.0, 0], [1, 1], [1, 0]])) == pytest.approx(5 / 6)


@pytest.mark.parametrize("labels", [[SUMS], [SUMS, SIGNS[:5]]])
def test_labels_that_do_not_fit_are_named(labels):
    with pytest.raises(RollcastError, match="Give a label for each of the 2 outputs"):
        SupervisedTrainer(TwoHeads(), OUTPUTS).fit((ROWS, labels))
