import numpy as np
import onnxruntime

import rollcast
from logs import as_rollouts, for_logs, simulate
from rollcast.exporters.onnx_model import export_model
from rollcast.plant.identify.process.model import ProcessModel


def test_an_exported_process_model_follows_the_plant_in_a_batch(tmp_path):
    rollouts = as_rollouts(simulate(600))
    model = rollcast.fit_model(for_logs({"model.statespace.order": None}), rollouts).model()
    assert isinstance(model, ProcessModel)
    export_model(model, rollouts, tmp_path / "model.onnx")
    session, past = onnxruntime.InferenceSession(tmp_path / "model.onnx"), model.history
    rows = np.float32([simulate(past + 70, seed=seed, noise=0)[30:] for seed in range(3)])
    carry = np.zeros((3, session.get_inputs()[2].shape[1]), np.float32)
    for t in range(past - 1, rows.shape[1] - 1):
        given = {"past": rows[:, :past], "inputs": rows[:, t, 1:], "carry": carry}
        states, carry = session.run(None, given)
        np.testing.assert_allclose(states[:, 0], rows[:, t + 1, 0], atol=0.03)
