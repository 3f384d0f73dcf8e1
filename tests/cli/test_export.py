"""What `export` and the loaders let out of a project, and what an export says of itself."""

import json
import resource
import shutil
import signal
from pathlib import Path

import pytest

import rollcast
from plants import linear_log
from rollcast import RollcastError
from rollcast.actors.gaussian import GaussianActor
from rollcast.cli.export import export_to
from rollcast.settings.reader import read_yaml
from rollcast.settings.trees import nest
from rollcast.settings.writer import render
from rollcast.storage.files import digest
from rollcast.storage.project import RESUME, STAGES
from rollcast.workflow.records import StageRecord, settings_read_by
from support import CHECKOUT, files_in, tiny

CHOSEN = {"env.id": None, "data.files": ["data/log.csv"], "policy.max_change": [0.25]}
CHOSEN["history"] = 2


def finish(stage, settings):
    declared = read_yaml(Path("dvc.yaml"))["stages"][stage]
    inputs = {dep: digest(Path(dep)) for dep in declared["deps"] if dep.startswith("out/")}
    (folder := Path("out", stage)).mkdir(parents=True, exist_ok=True)
    StageRecord(stage, nest(settings_read_by(declared, settings)), inputs).save(folder)


def judge(verdict):
    scores = {"verdict": verdict, "verdict_reasons": "Because */ of this."}
    Path("out/evaluate/metrics.json").write_text(json.dumps(scores))


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copyfile(CHECKOUT / "dvc.yaml", "dvc.yaml")
    Path("params.yaml").write_text(render(settings := tiny(CHOSEN)))
    (log := linear_log(count=3000)).save("out/collect")
    GaussianActor(log.spec, history=1, hidden=[2]).save("out/policy")
    for stage in STAGES:
        finish(stage, settings)
    judge("better")


@pytest.fixture
def export(monkeypatch):
    """It writes only the stamp, since the real exporters take seconds."""

    def write(policy, path, stamp):
        path.write_text(json.dumps(stamp))

    def run(force=False):
        export_to(Path("a.c"), None, force)
        return json.loads(Path("a.c").read_text())

    monkeypatch.setattr("rollcast.exporters.c.export_c", write)
    return run


@pytest.mark.parametrize("verdict", ["worse", "cannot tell"])
def test_a_bad_verdict_needs_force_and_stays_on_the_file(export, verdict):
    judge(verdict)
    with pytest.raises(RollcastError, match=f"verdict is `{verdict}`. Because"):
        export()
    assert not Path("a.c").exists() and export(force=True)["verdict"] == verdict


def test_a_policy_as_good_as_the_logged_controller_needs_no_force(export):
    judge("as good")
    assert export()["verdict"] == "as good"


@pytest.mark.parametrize("is_retrained", [False, True])
def test_no_verdict_and_another_policys_verdict_are_refused(export, is_retrained):
    if is_retrained:
        GaussianActor(linear_log(count=20).spec, history=1, hidden=[3]).save("out/policy")
    else:
        shutil.rmtree("out/evaluate")
    with pytest.raises(RollcastError, match="not been evaluated"):
        export()
    assert export(force=True)["verdict"] == "not judged"


def test_a_policy_of_earlier_rollouts_is_refused_and_not_stamped_with_the_new(export):
    trained_on = digest(Path("out/collect/rollouts.zarr"))
    linear_log(count=50).save("out/collect")
    with pytest.raises(RollcastError, match=r"changed.*: out/collect"):
        export()
    assert export(force=True)["data"] == {"sha256": trained_on}


def test_the_stamp_gives_the_limits_that_the_policy_was_trained_under(export):
    Path("params.yaml").write_text(render(tiny(CHOSEN | {"policy.max_change": [9]})))
    with pytest.raises(RollcastError, match=r"changed.*: policy\.max_change\. Run"):
        export()
    stamp = export(force=True)
    assert stamp["limits"]["max_change"] == [0.25]
    assert stamp["changed_since"] == ["policy.max_change"]


@pytest.mark.parametrize("name", ["a.c", "a.onnx"])
def test_a_file_carries_its_verdict_data_limits_and_period(name):
    onnx = pytest.importorskip("onnx")
    export_to(Path(name), None, force=False)
    if name == "a.c":
        comment = Path(name).read_text().partition("*/")[0]
        texts = dict(line[3:].split(": ", 1) for line in comment.splitlines() if ": " in line)
    else:
        texts = {entry.key: entry.value for entry in onnx.load(name).metadata_props}
    verdict, data, limits, period = (
        json.loads(texts[key]) for key in ("verdict", "data", "limits", "period_s")
    )
    spec = rollcast.open_rollouts(".").spec
    assert (verdict, data["files"], period) == ("better", ["data/log.csv"], spec.period_s)
    assert limits["actions"] == {action.name: [action.low, action.high] for action in spec.actions}


@pytest.mark.parametrize("text", ["{} /* tuned on site */", "/* Calls rollcast's controller. */"])
def test_only_an_unchanged_export_is_replaced_and_one_refusal_names_all(export, text):
    assert export() == export()
    Path("a.c").write_text(mine := text.format(Path("a.c").read_text()))
    judge("worse")
    with pytest.raises(RollcastError, match=r"(?s)`worse`.*a\.c .* edited"):
        export()
    assert Path("a.c").read_text() == mine


@pytest.mark.parametrize("form", ["parquet", "minari"])
def test_a_full_disk_is_named_and_keeps_the_earlier_export(form):
    export_to(Path("to/a"), form, force=False)
    before, limits = files_in(Path("to")), resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            export_to(Path("to/a"), form, force=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.strerror == "File too large" and files_in(Path("to")) == before


@pytest.mark.parametrize("stage", ["policy", "online"])
def test_a_checkpoint_is_loaded_only_by_name(export, stage):
    Path("params.yaml").write_text(render(tiny({"online.rounds": 2 * (stage == "online")})))
    checkpoint = shutil.copytree("out/policy", RESUME / f"{stage}-key/00000003")
    for name in {stage, "online"}:
        shutil.rmtree(f"out/{name}")
    for take in (lambda: rollcast.load_policy("."), lambda: export(force=True)):
        with pytest.raises(RollcastError, match=f"{stage} has not finished.*{checkpoint}"):
            take()
    assert rollcast.load_policy(checkpoint).spec.actions
