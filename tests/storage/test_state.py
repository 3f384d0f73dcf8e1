import pytest
import torch

import rollcast
from rollcast.storage.state import Stateful
from rollcast.storage.tensors import read_state
from rollcast.workflow.steps.model import new_trainer
from support import CHECKOUT


class Work(Stateful):
    def __init__(self, *names):
        self.kept, self.count, self.new = ("nets", "count", *names), 0, "first value"
        self.nets = {name: torch.nn.Linear(1, 1) for name in ("old", *names)}


def test_an_older_store_leaves_what_it_lacks_as_it_was_built():
    older, newer = Work(), Work("new")
    older.count, fresh = 5, newer.nets["new"]
    newer.load_state_dict(older.state_dict())
    assert (newer.count, newer.new, newer.nets["new"]) == (5, "first value", fresh)
    assert newer.nets["old"].weight.equal(older.nets["old"].weight)


@pytest.mark.parametrize("kind", ["ensemble", "delta"])
def test_a_version_1_trainer_comes_back_with_its_terminations_and_bands(kind):
    folder = CHECKOUT / "tests/released/trainer-1" / kind
    stored = rollcast.load_model(folder)
    fit = new_trainer(rollcast.load_settings(folder / "params.yaml"), stored.spec)
    fit.load_state_dict(read_state(folder, "trainer"))
    assert stored.termination and stored.band_factors
    assert fit.model().description() == stored.description()
    torch.testing.assert_close(fit.model().state_dict(), stored.state_dict(), rtol=0, atol=0)
    assert fit.termination.trainer.optimizer.state["steps"][0] == 4


def test_a_judge_that_was_stored_as_a_whole_fit_opens_with_its_terminations():
    folder = CHECKOUT / "tests/released/trainer-2/rssm"
    stored = rollcast.load_model(folder / "judge")
    fit = new_trainer(rollcast.load_settings(folder / "params.yaml"), stored.spec)
    fit.load_state_dict(read_state(folder, "trainer"))
    assert stored.termination
    torch.testing.assert_close(fit.judge().state_dict(), stored.state_dict(), rtol=0, atol=0)
