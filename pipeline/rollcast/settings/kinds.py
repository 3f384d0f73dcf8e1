"""Every built-in model, policy and bonus: its class, its settings and what it can do.

Pairings, refusals, defaults, the docs' table and the verdict's advice all follow from these rows.
Classes are named and not imported, so that settings are checked without torch.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

# What a model can have.
PREDICTS = "predictions"
WINDOW = "window state"  # its state is the last `history` rows, with any observer's
LATENT = "latent state"  # a policy has this if it reads that state
UNCERTAINTY = "uncertainty"
SLOPES = "fitted slopes"  # its derivatives are fitted to the differences between neighbours
NOISE = "learned noise"  # so that its bands need no calibration on the validation rows
TERMINATIONS = "own terminations"  # so that it needs no classifier
IMAGES = "images"
# What a policy can have.
DISCRETE = "discrete actions"
REWARDS = "learns from rewards"
ON_POLICY = "on-policy"
PLANS = "plans"
CHOOSES = "chooses among learners"  # in the judge, which is loaded for it
CRITICS = "SAC's actor and critics"
OPTIONS = PENALTY, CLONING, MAX_CHANGE = "penalty", "cloning", "max_change"  # keys that it heeds


class Kind(NamedTuple):
    code: str  # its trainer, learner or bonus, as module:Class
    blocks: tuple[str, ...] = ()  # of settings, in its section of params.yaml
    has: tuple[str, ...] = ()
    needs: str | None = None  # a policy of its model, and a bonus of its policy
    stores: str = ""  # the class of the model that a trainer saves
    updates: int = 5000  # of a policy's first pass
    law: str = ""  # the function that designs it, if it is a controller that is not learned
    variants: tuple["Kind", ...] = ()  # what further settings turn it into
    when: Mapping[str, str] = {}  # those of a variant, by their keys within the section

    def variant(self, value_of: Callable[[str], object]) -> "Kind":
        """The first whose settings hold, or else the kind itself."""
        fitting = (v for v in self.variants if all(value_of(k) == v.when[k] for k in v.when))
        return next(fitting, self)


ENSEMBLE = Kind(
    "rollcast.models.ensemble.trainer:EnsembleTrainer",
    ("ensemble",),
    (PREDICTS, WINDOW, UNCERTAINTY, NOISE),
    stores="rollcast.models.ensemble.model:EnsembleModel",
)
STATESPACE = Kind(
    "rollcast.plant.identify.trainer:StateSpaceTrainer",
    ("statespace",),
    ENSEMBLE.has,
    stores="rollcast.plant.identify.model:StateSpaceModel",
)


def _single(name: str) -> Kind:
    stem = f"rollcast.models.single.{name}:{name.title()}"
    return Kind(f"{stem}Trainer", (name,), (PREDICTS, WINDOW), stores=f"{stem}Model")


MODELS = {
    "ddppo": ENSEMBLE._replace(blocks=("ensemble", "ddppo"), has=(*ENSEMBLE.has, SLOPES)),
    "ensemble": ENSEMBLE,
    "statespace": STATESPACE,
    "auto": STATESPACE._replace(
        code="rollcast.plant.identify.trainer:AutoTrainer", blocks=("statespace", "ensemble")
    ),
    "delta": _single("delta"),
    "history": _single("history"),
    "latent": _single("latent"),
    "rssm": Kind(
        "rollcast.models.rssm.trainer:RssmTrainer",
        ("rssm",),
        (PREDICTS, LATENT, NOISE, TERMINATIONS, IMAGES),
        stores="rollcast.models.rssm.model:RssmModel",
    ),
    "none": Kind("", has=(IMAGES,)),
}


def _controller(law: str, blocks: tuple[str, ...] = (), *has: str) -> Kind:
    code = "rollcast.learners.tracker:Tracker"
    return Kind(code, blocks, (*has, MAX_CHANGE), WINDOW, law=f"rollcast.learners.designs:{law}")


IMITATION = "rollcast.learners.imitation.learner:Imitation"
PLANNER = (PLANS, DISCRETE, PENALTY, MAX_CHANGE)
SOLVED, TAUGHT = {"mpc.method": "qp"}, {"imitation.teacher": "planner"}

POLICIES = {
    "svg": Kind(
        "rollcast.learners.svg:Svg", ("svg",), (REWARDS, CRITICS, *OPTIONS), WINDOW, updates=500
    ),
    "mbpo": Kind("rollcast.learners.mbpo:Mbpo", ("mbpo",), (REWARDS, CRITICS, *OPTIONS), WINDOW),
    "steve": Kind(
        "rollcast.learners.steve:Steve", ("steve",), (REWARDS, CRITICS, *OPTIONS), UNCERTAINTY
    ),
    "dhmbpo": Kind(
        "rollcast.learners.dhmbpo:Dhmbpo", ("dhmbpo",), (REWARDS, CRITICS, *OPTIONS), WINDOW
    ),
    "sac": Kind("rollcast.learners.sac:Sac", ("sac",), (REWARDS, CRITICS, CLONING, MAX_CHANGE)),
    "iql": Kind(
        "rollcast.learners.offline.iql:Iql",
        ("iql",),
        (REWARDS, CRITICS, MAX_CHANGE),
        updates=20_000,
    ),
    "rebrac": Kind(
        "rollcast.learners.offline.rebrac:Rebrac",
        ("rebrac",),
        (REWARDS, CRITICS, MAX_CHANGE),
        updates=20_000,
    ),
    "auto": Kind(
        "rollcast.off_policy.choice:AutoLearner",
        ("imitation", "iql", "rebrac", "dhmbpo", "dqn", "ppo"),
        (CHOOSES, DISCRETE, CRITICS, MAX_CHANGE),
        UNCERTAINTY,
        updates=10_000,
    ),
    "dreamer": Kind(
        "rollcast.learners.dreamer.learner:Dreamer",
        ("dreamer",),
        (REWARDS, DISCRETE, IMAGES, LATENT),
        LATENT,
        updates=1500,
    ),
    "ppo": Kind(
        "rollcast.learners.ppo.learner:Ppo",
        ("ppo",),
        (REWARDS, ON_POLICY, DISCRETE, IMAGES, PENALTY, MAX_CHANGE),
        updates=100,
    ),
    "dqn": Kind(
        "rollcast.learners.dqn.learner:Dqn",
        ("dqn",),
        (REWARDS, DISCRETE, IMAGES, CLONING, MAX_CHANGE),
    ),
    "mpc": Kind(
        "rollcast.learners.mpc:Mpc",
        ("mpc",),
        PLANNER,
        PREDICTS,
        variants=(_controller("mpc", ("mpc",), PLANS)._replace(when=SOLVED),),
    ),
    "pid": _controller("pid"),
    "imitation": Kind(
        IMITATION,
        ("imitation",),
        (DISCRETE, MAX_CHANGE),
        variants=(
            _controller("imitated_mpc", ("imitation", "mpc"), PLANS)._replace(when=TAUGHT | SOLVED),
            Kind(IMITATION, ("imitation", "mpc"), PLANNER, when=TAUGHT),
        ),
    ),
    "none": Kind("", has=(DISCRETE, IMAGES, LATENT, CRITICS, *OPTIONS)),
}

BONUSES = {
    "none": Kind(""),
    "rnd": Kind("rollcast.bonuses.rnd:Rnd", ("rnd",), needs=REWARDS),
    "noise": Kind("rollcast.bonuses.noise:Noise", needs=REWARDS),
    "acb": Kind("rollcast.bonuses.acb:Acb", ("acb",), needs=ON_POLICY),
}

TABLES = {"model": MODELS, "policy": POLICIES, "bonus": BONUSES}

# A user's own class is trusted with whatever it is paired with.
OWN = {
    "model": Kind("", has=(PREDICTS, WINDOW, LATENT, UNCERTAINTY, IMAGES)),
    "policy": Kind(
        "", has=(REWARDS, ON_POLICY, CHOOSES, DISCRETE, IMAGES, LATENT, CRITICS, *OPTIONS)
    ),
    "bonus": Kind("", needs=REWARDS),
}

# Why a pairing that lacks one of these is refused.
REASONS = {
    PREDICTS: "it needs a model to plan in",
    WINDOW: "it imagines in a model that predicts from windows",
    UNCERTAINTY: "it weighs by an ensemble's disagreement",
    LATENT: "it reads the recurrent model's own state",
    REWARDS: "it learns from no reward of its own",
    ON_POLICY: "it needs an on-policy learner's gradients",
}


def kind_named(section: str, name: str) -> Kind:
    return TABLES[section].get(name, OWN[section])


def kind_inherited(section: str, cls: type) -> Kind:
    """The row of the nearest built-in class that `cls` is, or derives from."""
    rows = {kind.code: kind for kind in TABLES[section].values()}
    names = (f"{base.__module__}:{base.__name__}" for base in cls.__mro__)
    return next((rows[name] for name in names if name in rows), OWN[section])


def classes(table: Mapping[str, Kind]) -> dict[str, str]:
    return {name: kind.code for name, kind in table.items() if kind.code}


def having(table: Mapping[str, Kind], trait: str | None) -> list[str]:
    """The names of the kinds that can meet a need."""
    return [name for name, kind in table.items() if trait in (None, *kind.has)]
