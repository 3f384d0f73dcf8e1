"""Transitions in memory, and their Zarr store."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rollcast.data.spec import Spec
from rollcast.data.splits import Holdout, Split, holdout_split
from rollcast.errors import RollcastError
from rollcast.storage.arrays import ChunkedArray, read_arrays, write_arrays
from rollcast.storage.files import write_json
from rollcast.storage.project import SIMULATOR_FILE, find_newest

if TYPE_CHECKING:
    import polars

DTYPES: dict[str, type] = {
    "observation": np.float32,
    "action": np.float32,
    "reward": np.float32,
    "next_observation": np.float32,
    "terminated": np.bool_,
    "truncated": np.bool_,
    "episode": np.int64,
    "step": np.int32,
    "round": np.int32,
    "split": np.uint8,
}
IMAGES = ("image", "next_image")


class Removal(NamedTuple):
    """Successive readings of a log that the import did not believe."""

    kind: str  # "spike" or "dead code"
    column: str
    value: float  # the first of them
    rows: int
    file: str
    line: int
    seconds: float | None  # after the file's first row


class SourceFile(NamedTuple):
    name: str
    transitions: int
    start: float | None = None  # its first row in seconds since 1970, if it tells dates
    zone: str | None = None  # in which its dates are written, if that was given or they tell it
    units: Mapping[str, str] = {}  # of the columns for which it gives one


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Rollouts:
    """One row per transition, oldest first. Episodes of several copies may interleave."""

    spec: Spec
    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    next_observation: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    episode: np.ndarray
    step: np.ndarray
    round: np.ndarray
    split: np.ndarray
    # uint8 [N, H, W, C], if the spec has images. From a store, they are read by chunk.
    image: np.ndarray | ChunkedArray | None = None
    next_image: np.ndarray | ChunkedArray | None = None
    # Rows that were trained on and then dropped to stay within `online.max_rows`.
    dropped: int = 0
    # Counts over imported files, which include last rows that start no transition.
    source: Mapping[str, Any] = field(default_factory=dict)
    # A log's setpoints, each [N]. They stand apart from the spec, so that no model sees them.
    setpoints: Mapping[str, np.ndarray] = field(default_factory=dict)
    # float64 [N]: each row's time after the first row of its file, if every file has times.
    seconds: np.ndarray | None = None
    # What the import took out of a log. None if the rows have not been screened.
    removed: tuple[Removal, ...] | None = None
    # How the test part joins training once it has been scored. None if it never does.
    rejoins: Holdout | None = None
    files: tuple[SourceFile, ...] = ()  # that were imported, in the order of their rows
    simulator: Spec | None = None  # that is named beside imported files. No training reads it.

    @classmethod
    def of(cls, spec: Spec, arrays: Mapping[str, Any], **rest: Any) -> "Rollouts":
        typed: dict[str, Any] = {k: np.asarray(arrays[k], dtype) for k, dtype in DTYPES.items()}
        typed |= {name: arrays[name] for name in IMAGES if spec.images}
        return cls(spec=spec, **typed, **rest)

    @classmethod
    def empty(cls, spec: Spec) -> "Rollouts":
        shapes: dict[str, tuple[int, ...]] = {"action": (len(spec.actions),)}
        shapes |= dict.fromkeys(("observation", "next_observation"), (len(spec.observed),))
        arrays = {name: np.zeros((0, *shapes.get(name, ()))) for name in DTYPES}
        return cls.of(spec, arrays | dict.fromkeys(IMAGES, np.zeros((0, *spec.image_shape), "u1")))

    def __len__(self) -> int:
        return len(self.reward)

    def __repr__(self) -> str:
        return f"<Rollouts: {len(self):,} transitions, {len(np.unique(self.episode)):,} episodes>"

    @property
    def arrays(self) -> dict[str, np.ndarray]:
        return {name: getattr(self, name) for name in (*DTYPES, *IMAGES * bool(self.spec.images))}

    @property
    def learnable(self) -> np.ndarray:
        """A mask of the rows that training may see."""
        return self.split <= Split.HOLDOUT

    @property
    def env_steps(self) -> int:
        return self.dropped + int(self.learnable.sum())

    def for_delivery(self) -> "Rollouts":
        """As the delivered model and policy see them. Only a test that the user named is left."""
        if self.rejoins is None:
            return self
        joined = holdout_split(np.arange(len(self)), *self.rejoins)
        return replace(self, split=np.where(self.learnable, self.split, joined), rejoins=None)

    def before_newest_file(self) -> "Rollouts | None":
        """What was delivered on before the last of several successive logs came, if one did."""
        is_in_time = (np.diff(self.learnable.astype(int)) <= 0).all()
        if not (self.rejoins and len(self.files) > 1 and is_in_time):
            return None
        whole = self.for_delivery()
        whole.split[-self.files[-1].transitions :] = Split.TEST
        return whole

    def newest_round_size(self) -> int:
        """How many rows that training may see came with the last round."""
        first = np.searchsorted(self.round, self.round[-1]) if len(self) else 0
        return int((self.split[first:] <= Split.HOLDOUT).sum())

    def newest(self, count: int) -> "Rollouts":
        """The last `count` rows that training may see, and any others among them."""
        if count >= len(self):
            return self
        first = len(self) - count
        if (self.split[first:] > Split.HOLDOUT).any():
            first = np.flatnonzero(self.learnable)[-count:][0]
        return Rollouts.of(self.spec, {name: array[first:] for name, array in self.arrays.items()})

    def returns(self) -> np.ndarray:
        """The summed reward of each episode, in the order of their numbers."""
        return np.bincount(np.unique(self.episode, return_inverse=True)[1], weights=self.reward)

    def closed(self) -> "Rollouts":
        """The same rows, with every unfinished episode marked as truncated."""
        last = len(self) - 1 - np.unique(self.episode[::-1], return_index=True)[1]
        truncated = self.truncated.copy()
        truncated[last] |= ~self.terminated[last]
        return replace(self, truncated=truncated)

    def summary(self) -> dict[str, Any]:
        returns = self.returns()
        return {
            "rows": len(self),
            "episodes": len(returns),
            "transitions": len(self),
            "terminated": int(self.terminated.sum()),
            "truncated": int((self.truncated & ~self.terminated).sum()),
            "mean_return": float(returns.mean()) if self.spec.has_reward and len(self) else None,
            **self.source,
        }

    def to_polars(self) -> "polars.DataFrame":
        """A row per transition, without images. A name that the data has too gets `_` added."""
        import polars

        words = polars.Series([split.name.lower() for split in Split]).gather(self.split)
        columns: dict[str, Any] = {}
        for name, names in table_names(self.spec).items():
            array = getattr(self, name)
            each = [words] if name == "split" else array.T if array.ndim > 1 else [array]
            columns |= zip(names, each, strict=False)  # there may be no name for the reward
        for name, values in self.setpoints.items():
            columns[_unused(name, columns)] = values
        return polars.DataFrame(columns)

    def save(self, folder: str | Path) -> None:
        """Write `<folder>/rollouts.zarr`."""
        attributes = {"spec": self.spec.to_dict(), "dropped": self.dropped, "source": self.source}
        arrays = self.arrays
        if self.setpoints:
            attributes["setpoints"] = list(self.setpoints)
            arrays["setpoint"] = np.column_stack(list(self.setpoints.values()))
        if self.seconds is not None:
            arrays["seconds"] = self.seconds
        if self.removed is not None:
            attributes["removed"] = [removal._asdict() for removal in self.removed]
        if self.rejoins:
            attributes["rejoins"] = self.rejoins._asdict()
        if self.files:
            attributes["files"] = [file._asdict() for file in self.files]
        write_arrays(Path(folder), "rollouts", arrays, attributes)
        if self.simulator:
            write_json(Path(folder) / SIMULATOR_FILE, self.simulator.to_dict())


def table_names(spec: Spec) -> dict[str, list[str]]:
    """For each array, its columns in `Rollouts.to_polars`."""
    wanted = {name: [name] for name in DTYPES} | {
        "observation": list(spec.observed),
        "action": list(spec.action_names),
        "reward": ["reward"] if spec.has_reward else [],
        "next_observation": [f"next_{name}" for name in spec.observed],
    }
    taken: set[str] = set()
    for names in wanted.values():
        for index in range(len(names)):
            names[index] = _unused(names[index], taken)
            taken.add(names[index])
    return wanted


def _unused(name: str, taken: Container[str]) -> str:
    return _unused(f"{name}_", taken) if name in taken else name


def open_rollouts(path: str | Path) -> Rollouts:
    """The rollouts in a store or a stage's folder, or a project's newest."""
    path = Path(path)
    if path.suffix != ".zarr" and not (path / "zarr.json").exists():
        path = find_newest(path, "rollouts.zarr", "collect") / "rollouts.zarr"
    arrays, attributes = read_arrays(path, "rollouts", by_chunk=IMAGES)
    for name in ("observation", "action", "reward", "next_observation"):
        require_finite(arrays[name], f"{path}, array {name!r}")
    spec = Spec.from_dict(attributes["spec"])
    names = attributes.get("setpoints", ())
    setpoints = {name: arrays["setpoint"][:, index] for index, name in enumerate(names)}
    rest = {"dropped": attributes["dropped"], "source": attributes["source"]}
    rest["files"] = tuple(SourceFile(**each) for each in attributes.get("files", ()))
    if "removed" in attributes:
        rest["removed"] = tuple(Removal(**each) for each in attributes["removed"])
    if "rejoins" in attributes:
        rest["rejoins"] = Holdout(**attributes["rejoins"])
    return Rollouts.of(spec, arrays, setpoints=setpoints, seconds=arrays.get("seconds"), **rest)


def require_finite(values: np.ndarray, place: str) -> None:
    if not np.isfinite(values).all():
        index = tuple(np.argwhere(~np.isfinite(values))[0])
        column = f", column {index[1]}" if len(index) > 1 else ""
        raise RollcastError(
            f"{place}, row {index[0]}{column} (counted from 0): {values[index]} is not a finite "
            "number. Correct the value, or end the episode before that row."
        )
