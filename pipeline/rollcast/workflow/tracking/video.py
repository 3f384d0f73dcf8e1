"""A video of the first evaluation episode, replayed from its seed and its actions.

It is drawn in a process of its own, since a missing graphics driver can end one without warning.
"""

import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from rollcast.errors import RollcastError, describe, install_advice
from rollcast.settings.reader import read_yaml
from rollcast.storage.files import digest, fingerprint, publishing_file
from rollcast.storage.project import EPISODE_FILE, OUT, PRIVATE
from rollcast.workflow.records import StageRecord
from rollcast.workflow.redaction import HIDDEN, find_secrets, redact

EPISODE = OUT / "evaluate" / EPISODE_FILE
MAX_FRAMES, MAX_SIDE, MAX_SECONDS = 100, 256, 60


@contextmanager
def filming() -> Iterator[Callable[[Path], None]]:
    """Begins at once. Its function puts the video into a folder, or else why there is none."""
    if not EPISODE.exists():
        yield lambda _: None
        return
    settings = StageRecord.load(OUT / "evaluate").settings
    key = fingerprint([settings["env"], settings["evaluate"]["first_seed"], digest(EPISODE)])
    video = PRIVATE / "video" / f"{key}.gif"
    if video.exists():
        yield lambda folder: _add(video, folder, "")
        return
    shutil.rmtree(video.parent, ignore_errors=True)
    command = [sys.executable, "-P", "-m", __name__, str(video)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:

        def finish(folder: Path) -> None:
            complaint = f"Drawing it took over {MAX_SECONDS} s."
            with suppress(subprocess.TimeoutExpired):
                complaint = process.communicate(timeout=MAX_SECONDS)[1]
            _add(video, folder, redact(complaint, _secrets()))

        try:
            yield finish
        finally:
            process.kill()


def _secrets() -> list[str]:
    with suppress(RollcastError):  # then the environment was never given them
        return find_secrets(read_yaml(Path("params.yaml")))
    return []


def _add(video: Path, folder: Path, complaint: str) -> None:
    if video.exists():
        shutil.copyfile(video, folder / "policy.gif")
    else:
        advice = f"Classic tasks need pygame. {install_advice('video')} MuJoCo needs OpenGL."
        (folder / "no video.txt").write_text(f"{complaint[-2000:]}\n{advice}\n", encoding="utf-8")


def draw(video: Path) -> None:
    from PIL import Image

    from rollcast.envs.copies import LocalCopy
    from rollcast.settings.reader import check_settings, load_settings

    saved = StageRecord.load(OUT / "evaluate").settings
    settings = check_settings({name: saved[name] for name in ("env", "evaluate")})
    if HIDDEN in repr(saved["env"]):  # the record holds no password
        settings = replace(settings, env=load_settings().env)
    actions = np.loadtxt(EPISODE, np.float32, delimiter=",", skiprows=1, ndmin=2)
    copy, frames = LocalCopy(settings.env), []
    env, every = copy.env.unwrapped, -(-len(actions) // MAX_FRAMES)
    env.render_mode = "rgb_array"
    for step, command in enumerate([settings.evaluate.first_seed, *actions]):
        copy.send(command)
        outcome = copy.receive()
        if step % every == 0:
            frame = Image.fromarray(np.asarray(env.render(), np.uint8))
            frame = frame.reduce(-(-max(frame.size) // MAX_SIDE))
            frames.append(frame.quantize(method=Image.Quantize.FASTOCTREE))
        if outcome.terminated or outcome.truncated:
            break
    milliseconds = max(1000 * every / env.metadata.get("render_fps", 30), 20)
    with publishing_file(video) as draft:
        frames[0].save(
            draft, "GIF", save_all=True, append_images=frames[1:], duration=milliseconds, loop=0
        )


if __name__ == "__main__":
    try:
        draw(Path(sys.argv[1]))
    except Exception as error:
        sys.exit(describe(error))
