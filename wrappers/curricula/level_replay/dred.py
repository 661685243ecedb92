"""Data-regularised environment design (Garcin et al., 2024), first published as SSED."""

import os
import reprlib
from collections.abc import Mapping
from importlib import import_module
from typing import Annotated, Any, Self

import numpy as np

from gym_atlas import load_problems
from gym_atlas.engine.sources import PoolSource
from gym_atlas.problems.batch import ProblemList
from gym_atlas.storage.files import PathLike
from gym_atlas.storage.states import (
    State,
    StateTable,
    dump_fields,
    parse_fields,
    parse_integer,
    parse_nested,
    validate_array,
)
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array
from gym_atlas.utils.settings import PositiveInt, Range, StepCount, validate_keywords
from gym_atlas.wrappers.curricula.base import Curriculum, validate_space
from gym_atlas.wrappers.curricula.level_replay.settings import ReplaySettings
from gym_atlas.wrappers.curricula.level_replay.vae.generators import (
    InterpolationGenerator,
    edit_levels,
)
from gym_atlas.wrappers.curricula.level_replay.vae.level_vae import DEFAULT_UPDATES, LevelVAE
from gym_atlas.wrappers.records import Draws, Episodes, validate_per_episode
from gym_atlas.wrappers.replay.buffer import HISTORY_DTYPE, LevelBuffer
from gym_atlas.wrappers.replay.candidate_queue import DEFAULT_PLANNER_WORK, CandidateQueue
from gym_atlas.wrappers.replay.outcomes import (
    RunningMeanReturn,
    get_comparable_returns,
    normalise_episodes,
)
from gym_atlas.wrappers.replay.summary import summarise_draws
from gym_atlas.wrappers.scores import L1ValueLoss, Score
from gym_atlas.wrappers.spaces import AtlasSpace, ProblemSpace, TeamSpace
from gym_atlas.wrappers.spaces.base import EditNames, is_overridden

_DEFAULT_ORIGINAL_COUNT = 512
_EDITS_PER_CHILD = 5
_ATTEMPTS_PER_CANDIDATE = (
    3  # caps the problems generated per requested candidate, however few are solvable
)

_STORED: StateTable = {
    "stock": ("_candidate_queue", parse_nested),
    "usual": ("_mean_return_tracker", parse_nested),
    "counts": (
        ("_steps_played", "_candidate_count", "_solved_candidate_count", "_remaining_attempts"),
        parse_integer,
    ),
}


class DRED(Curriculum):
    """Replays a starting set of problems and, increasingly, similar generated problems.

    See `docs/dred.md` for details.

    >>> curriculum = DRED(AtlasSpace(rooms=1), originals=4, generator="edits", score="learnability")
    >>> curriculum.update(Episodes(curriculum.sample(4), returns=[0, 1, 0, 1], lengths=[9] * 4))
    >>> curriculum.propose(2).tickets["train"].tolist()
    [False, False]

    Args:
        space: An `AtlasSpace`. If None, the wrapper binds its environment's.
        steps: The length of the run in environment steps, over which `mixture` rises to 1.
        originals: The starting set: problems, a suite name, a path, or a number to sample with
            a fixed seed. Defaults to the space's problem set, or else to 512 samples.
        generator: "vae" to interpolate between originals, or "edits" to mutate replays.
        vae: A `LevelVAE` or its path. By default, one is fitted when first needed.
        vae_updates: The number of gradient steps for that fit. Defaults to 1,600.
        edits: Edit names, or a dict of names and weights. Defaults to the level-only edits.
        edits_per_child: The number of edits per child, or a range. Defaults to 5.
        score: A score's name or a score function.
        capacity: The maximum number of generated problems in the buffer.
        replay: The fraction of episodes that are replays.
        temperature: The temperature of the ranking of the originals.
        generated_temperature: The temperature of the ranking of all problems.
        staleness: The fraction of replays that are weighted by staleness.
        mixture: A fixed value for the paper's η, or None for the linear schedule.
        screen: Whether a candidate must have a plan.
        planner_work: The planner budget per requested candidate. Requires `screen=True`.
        seed: The seed for sampling.

    Attributes:
        originals: The buffer of starting problems and their scores. None is ever evicted.
        generated: The buffer of the highest-scoring generated problems that the agent solved.

    Raises:
        ValueError: If an argument is invalid or has no effect, or `space` is not supported.
        ImportError: If `generator="vae"` and torch is not installed.
    """

    originals: LevelBuffer
    generated: LevelBuffer
    _suspended: Draws  # sampled originals that have no plan within the current step limit
    _sample_count: int  # how many originals were sampled; 0 if they were given
    _fixed_mixture: float | None
    _candidate_queue: CandidateQueue
    _mean_return_tracker: RunningMeanReturn
    _unvisited_originals: Array  # indices of the originals that remain in the initial pass
    _ranking: Array | None
    _rank_sums: Array
    _original_ids: Array  # sorted, with those of `_suspended`
    _interpolation: InterpolationGenerator | None
    _steps_played: int = 0
    _candidate_count: int
    _solved_candidate_count: int
    _remaining_attempts: int  # the generation budget in problems; a batch may make it negative

    method = "DRED"

    @validate_keywords
    def __init__(
        self,
        space: ProblemSpace | None = None,
        *,
        steps: StepCount = 10_000_000,
        originals: Any = None,
        generator: str = "vae",
        vae: LevelVAE | PathLike | None = None,
        vae_updates: PositiveInt | None = None,
        edits: EditNames | None = None,
        edits_per_child: int | tuple[int, int] | None = None,
        score: str | Score = "l1_value_loss",
        capacity: int = 3488,
        replay: float = 0.8,
        temperature: float = 1.0,
        generated_temperature: Annotated[float, Range(0.01)] = 1.0,
        staleness: float = 0.3,
        mixture: float | None = None,
        screen: bool = True,
        planner_work: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.steps = steps
        self.generator = validation.validate_choice("generator", generator, ("vae", "edits"))
        for name, requirement in find_unused_arguments(locals()).items():
            raise ValueError(f"{name}= requires {requirement}, and has no effect here: omit it")
        self.vae_updates = DEFAULT_UPDATES if vae_updates is None else vae_updates
        self.generated_temperature = generated_temperature
        self.settings = ReplaySettings(
            score=score,
            capacity=capacity,
            replay=replay,
            temperature=temperature,
            staleness=staleness,
            screen=validation.validate_bool("screen", screen),
            planner_work=DEFAULT_PLANNER_WORK if planner_work is None else planner_work,
            edits=edits,
            edits_per_child=_EDITS_PER_CHILD if edits_per_child is None else edits_per_child,
        )
        if generator == "vae":
            # Raise now if torch is missing.
            import_module("gym_atlas.wrappers.curricula.level_replay.vae.network")
        self._vae = vae if vae is None or isinstance(vae, LevelVAE) else _load_vae(vae)
        self._vae_argument = self._vae
        self.mixture, self._originals_argument = mixture, originals
        super().__init__(space, seed=seed)

    @classmethod
    def paper(cls, space: ProblemSpace | None = None, **changes: Any) -> Self:
        """Create a DRED with the paper's settings, which suit tens of thousands of updates.

        Args:
            space: The problem space. If None, the wrapper binds its environment's.
            **changes: Constructor arguments that override the preset.

        Returns:
            The curriculum.
        """
        settings = {"score": L1ValueLoss(0.995), "replay": 0.5, "temperature": 0.1, "screen": False}
        return cls(space, **settings | changes)  # type: ignore[arg-type]

    @property
    def mixture(self) -> float:
        """The paper's η: the fraction of score-based replays that rank all problems.

        The rest rank only the originals. Assign a number to fix it, or None for the schedule.
        """
        if self._fixed_mixture is not None:
            return self._fixed_mixture
        return min(self._steps_played / self.steps, 1.0)

    @mixture.setter
    def mixture(self, fraction: float | None) -> None:
        self._fixed_mixture = (
            None if fraction is None else validation.validate_number("mixture", fraction, 0, 1)
        )

    @property
    def vae(self) -> LevelVAE:
        """The VAE that was passed, or else one that is fitted to the originals on first access."""
        if self.generator != "vae":
            raise ValueError(f"this DRED has no VAE, since generator={self.generator!r}")
        if self._vae is None:
            problems = self.space.unpack(self._get_starting_set().problems)
            self._vae = LevelVAE.fit(problems, self.vae_updates)
        return self._vae

    def sample(self, n: int) -> Draws:
        self.check_bound()
        n = validation.validate_integer("n", n, 0)
        if len(self._unvisited_originals) or self.originals.episodes < len(self.originals):
            return self._take_unvisited_originals(n)
        draws = self._sample_replays(n)
        (rows,) = (self.rng.random(n) >= self.settings.replay).nonzero()
        if len(rows):
            self._remaining_attempts = min(
                self._remaining_attempts, 0
            ) + _ATTEMPTS_PER_CANDIDATE * len(rows)
            candidates = self._candidate_queue.take_up_to(len(rows), self._generate_within_budget)
            draws.put(rows[: candidates.size], candidates)  # replays make up any shortfall
        return draws

    def propose(self, n: int) -> Draws:
        self.check_bound()
        n = validation.validate_integer("n", n, 0)
        candidates = self._candidate_queue.take_up_to(
            n, self._generate_candidates, is_required=True
        )
        draws = Draws.join(candidates, self._sample_replays(n - candidates.size))
        draws.tickets["train"] = False
        return draws

    def update(self, episodes: Episodes) -> None:
        if not episodes.draws.size:
            return
        episodes, tracker = normalise_episodes(
            episodes, self.space, self.needs, self._mean_return_tracker
        )
        draws, successes = episodes.draws, np.asarray(episodes.successes)
        outcomes = get_comparable_returns(episodes), successes, np.asarray(episodes.progress)
        is_original = self._are_original(draws.ids)
        history = self.generated.preview_history(draws.ids, *outcomes)
        history[is_original] = self.originals.preview_history(draws.ids, *outcomes)[is_original]
        scores = validate_per_episode("scores", self._score_function(episodes, history), draws.size)

        self._ranking = None
        for buffer, mask in (self.originals, is_original), (self.generated, ~is_original):
            if len(rows := np.flatnonzero(mask)):
                columns = (column[rows] for column in (scores, *outcomes, successes > 0))
                buffer.record_episodes(draws.take(rows), *columns)
        is_candidate = ~draws.tickets["is_replay"]
        self._mean_return_tracker = tracker
        self._steps_played += int(episodes.lengths.sum())
        self._candidate_count += int(is_candidate.sum())
        self._solved_candidate_count += int((successes[is_candidate] > 0).sum())

    def problems(self) -> Any:
        """Return the originals, followed by the generated problems in the buffer."""
        return self.space.unpack(self._get_entries().problems)

    def probabilities(self) -> Array:
        """Return the replay probability of each of `problems()`, as a 1-D float64 array."""
        self.check_bound()
        fraction, ranking = self._update_mixture_weights(), self._get_ranking()
        weights = np.diff(self._rank_sums[: len(ranking)], prepend=0)
        probabilities = np.empty(len(ranking))
        probabilities[ranking] = fraction * weights / weights.sum()
        probabilities[: len(self.originals)] += (1 - fraction) * self.originals.probabilities()
        return probabilities

    def stats(self) -> dict[str, float]:
        space, history = self.space, self._get_history()
        return summarise_draws(self._get_entries(), space) | {
            "episodes": self.originals.episodes + self.generated.episodes,
            "score": float(history["score"].mean()),
            "solved": float((history["successes"] > 0).mean()),
            "mixture": self.mixture,
            "generated": len(self.generated),
            "generated_share": float(self.probabilities()[len(self.originals) :].sum()),
            "candidates": self._candidate_count,
            "candidates_solved": self._solved_candidate_count / max(self._candidate_count, 1),
        }

    def seed(self, seed: int) -> None:
        super().seed(seed)
        if self.is_bound:
            self._candidate_queue, self._remaining_attempts, self._unvisited_originals = (
                self._candidate_queue.copy_empty(),
                0,
                self._unvisited_originals[:0],
            )

    def replan_problems(self) -> None:
        queue = self._candidate_queue.copy_empty()
        draws, is_active = queue.replan_draws(self._get_starting_set())
        history = np.concatenate(
            [self.originals.history, np.zeros(self._suspended.size, HISTORY_DTYPE)]
        )
        # Originals that the user passed are never suspended, nor are all originals at once.
        is_active |= not (self._sample_count and is_active.any())
        rows, suspended = np.flatnonzero(is_active), draws.take(np.flatnonzero(~is_active))
        originals, generated = self._create_buffers(len(rows))
        originals.restore(draws.take(rows), history[rows], self.originals.episodes)
        is_same = np.array_equal(originals.entries.ids, self.originals.entries.ids)

        generated.filter_entries(self.generated, queue.replan_draws)
        unvisited = self._unvisited_originals if is_same else self._unvisited_originals[:0]
        self._set_problems(originals, suspended, generated, unvisited, self._vae)
        self._candidate_queue = queue

    def bind(self, space: ProblemSpace) -> None:
        space, settings = validate_space(space), self.settings
        if not isinstance(space, AtlasSpace):
            raise ValueError(f"DRED needs ATLAS problems or caves, not a {type(space).__name__}")
        if isinstance(space, TeamSpace) and self.generator == "vae":
            raise ValueError("a VAE's levels may have no room for a team: use generator='edits'")
        needs, is_screened = settings.resolve_needs(space), bool(settings.screen)
        planner_budget = settings.planner_work if is_screened or "plans" in needs else 0
        queue = CandidateQueue(space, planner_budget, is_screened, space.no_draws())
        draws, sample_count = _create_starting_set(
            space, self._originals_argument, queue.copy_empty()
        )
        draws = queue.fill_missing_plans(draws)
        draws.tickets["is_replay"] = True
        if self._vae_argument is not None:
            _check_vae_compatible(self._vae_argument, space, draws)

        super().bind(space)
        self._atlas_space, self.needs, self._score_function = (
            space,
            needs,
            settings.get_score_function(space),
        )
        originals, generated = self._create_buffers(draws.size)
        originals.restore(draws, np.zeros(draws.size, HISTORY_DTYPE), 0)
        unvisited = np.zeros(0, np.int64)
        self._set_problems(originals, space.no_draws(), generated, unvisited, self._vae_argument)
        self._candidate_queue, self._mean_return_tracker, self._sample_count = (
            queue,
            RunningMeanReturn(),
            sample_count,
        )
        self._steps_played = self._candidate_count = self._solved_candidate_count = (
            self._remaining_attempts
        ) = 0

    def state(self) -> State:
        self.check_bound()
        buffers = {
            name: buffer.entries._asdict()
            | {"history": buffer.history, "episodes": buffer.episodes}
            for name, buffer in (("originals", self.originals), ("generated", self.generated))
        }
        return super().state() | {
            **buffers,
            "suspended": self._suspended._asdict(),
            "suspended_entries": self.generated.get_suspended_state(),
            "sample_count": self._sample_count,
            "vae": self.vae.state() if self.generator == "vae" else {},
            "tour": self._unvisited_originals,
            **dump_fields(self, _STORED),
        }

    def restore(self, state: State) -> None:
        if str(state["method"]) != self.method:
            super().restore(state)  # raises an error that names the saved method
        self._check_saved_originals(state)
        space, original_count = self.space, len(state["originals"]["tickets"])
        buffers = self._create_buffers(
            validation.validate_integer("the number of saved originals", original_count, 1)
        )
        suspended = space.restored(state["suspended"]) if "suspended" in state else space.no_draws()
        for buffer, saved in zip(buffers, (state["originals"], state["generated"]), strict=True):
            history = validate_array(np.zeros(0, HISTORY_DTYPE), saved["history"], "histories")
            entries = self._candidate_queue.fill_missing_plans(space.restored(saved))
            buffer.restore(entries, history, int(saved["episodes"]))
        buffers[1].restore_suspended(state.get("suspended_entries"), space)
        vae = LevelVAE.restored(state["vae"]) if self.generator == "vae" else None
        if vae is not None:
            _check_vae_compatible(vae, self._atlas_space, Draws.join(buffers[0].entries, suspended))
        attributes = parse_fields(self, _STORED, state)
        unvisited = validate_array(self._unvisited_originals, state["tour"], "unvisited originals")
        if ((unvisited < 0) | (unvisited >= original_count)).any() or min(state["counts"][:3]) < 0:
            raise ValueError(
                "the saved counts must be non-negative, and the indices of the unvisited "
                f"originals must be from 0 to {original_count - 1}, got the counts "
                f"{state['counts'][:3]} and the indices {reprlib.repr(unvisited.tolist())}"
            )

        super().restore(state)
        self._set_problems(buffers[0], suspended, buffers[1], unvisited, vae)
        vars(self).update(attributes)

    def _check_saved_originals(self, state: State) -> None:
        """Raise unless the originals are equal, or are samples of the same requested size.

        Such samples may differ, since they depend on the step limit.
        """
        ids = state["originals"]["tickets"]["id"]
        if np.array_equal(ids, self.originals.entries.ids):
            return
        if not self._sample_count or state.get("sample_count", len(ids)) != self._sample_count:
            raise ValueError(
                "saved with other originals than this DRED has: expected the ids "
                f"{reprlib.repr(self.originals.entries.ids.tolist())}, "
                f"got {reprlib.repr(ids.tolist())}"
            )
        if "sample_count" not in state:  # a version 1 file need not say whether they were sampled
            self.space.check_origin(state["originals"], True)

    def _set_problems(
        self,
        originals: LevelBuffer,
        suspended: Draws,
        generated: LevelBuffer,
        unvisited: Array,
        vae: LevelVAE | None,
    ) -> None:
        """Replace the problems and all derived attributes in one atomic update."""
        ids = np.sort(np.concatenate([originals.entries.ids, suspended.ids]))
        ranks = np.arange(1.0, len(originals) + self.settings.capacity + 1)
        vars(self).update(
            originals=originals,
            generated=generated,
            _suspended=suspended,
            _unvisited_originals=unvisited,
            _vae=vae,
            _original_ids=ids,
            _rank_sums=np.cumsum(ranks ** (-1 / self.generated_temperature)),
            _ranking=None,
            _interpolation=None,
        )

    def _get_starting_set(self) -> Draws:
        return Draws.join(self.originals.entries, self._suspended)

    def _take_unvisited_originals(self, n: int) -> Draws:
        """Serve the originals in shuffled passes, since unplayed originals have no scores."""
        while len(self._unvisited_originals) < n:
            if self.originals.episodes >= len(self.originals):
                return Draws.join(
                    remainder := self._take_unvisited_originals(len(self._unvisited_originals)),
                    self.sample(n - remainder.size),
                )
            self._unvisited_originals = np.append(
                self._unvisited_originals, self.rng.permutation(len(self.originals))
            )
        rows, self._unvisited_originals = (
            self._unvisited_originals[:n],
            self._unvisited_originals[n:],
        )
        return self.originals.entries.take(rows)

    def _sample_replays(self, n: int) -> Draws:
        fraction = self._update_mixture_weights()
        draws = self.originals.sample_entries(n, self.rng)
        (rows,) = (self.rng.random(n) < fraction).nonzero()
        if len(rows):
            ranking, original_count = self._get_ranking(), len(self.originals)
            rank_sums = self._rank_sums[: len(ranking)]
            indices = ranking[rank_sums.searchsorted(rank_sums[-1] * self.rng.random(len(rows)))]
            is_generated = indices >= original_count
            draws.put(rows[~is_generated], self.originals.entries.take(indices[~is_generated]))
            draws.put(
                rows[is_generated],
                self.generated.entries.take(indices[is_generated] - original_count),
            )
        return draws

    def _update_mixture_weights(self) -> float:
        """Return the fraction of replays that rank all problems.

        Also rescale `originals.staleness`, since that buffer samples the remaining fraction.
        """
        staleness = self.settings.staleness
        fraction = (1 - staleness) * self.mixture
        self.originals.staleness = min(staleness / (1 - fraction), 1.0) if staleness else 0.0
        return fraction

    def _get_ranking(self) -> Array:
        """Return indices into `problems()` by descending score. Unsolved problems score 0."""
        if self._ranking is None:
            histories = self.originals.history, self.generated.history
            scores = np.concatenate(
                [history["score"] * (history["successes"] > 0) for history in histories]
            )
            # Break ties with a separate generator, so that calling `stats` does not advance `rng`.
            shuffled = np.random.default_rng(self._steps_played).permutation(len(scores))
            self._ranking = shuffled[np.argsort(-scores[shuffled])]
        return self._ranking

    def _generate_within_budget(self, n: int) -> Draws:
        if self._remaining_attempts <= 0:
            return self.space.no_draws()
        self._remaining_attempts -= n
        return self._generate_candidates(n)

    def _generate_candidates(self, n: int) -> Draws:
        if self.generator == "vae":
            if self._interpolation is None:
                self._interpolation = InterpolationGenerator(
                    self._atlas_space, self._get_starting_set(), self.vae
                )
            draws = self._interpolation.generate_draws(n, self.rng)
        else:
            draws = edit_levels(
                self._atlas_space,
                self._sample_replays(n),
                self.settings.get_edit_settings(),
                self.rng,
            )
        draws.tickets["train"] = False
        return draws.take(np.flatnonzero(~self._are_original(draws.ids)))

    def _are_original(self, ids: Array) -> Array:
        original_ids = self._original_ids
        return np.asarray(original_ids.take(original_ids.searchsorted(ids), mode="clip") == ids)

    def _get_entries(self) -> Draws:
        return Draws.join(self.originals.entries, self.generated.entries)

    def _get_history(self) -> Array:
        return np.concatenate([self.originals.history, self.generated.history])

    def _create_buffers(self, original_count: int) -> tuple[LevelBuffer, LevelBuffer]:
        example, settings = self.space.example, self.settings
        return (
            LevelBuffer(example, original_count, settings.temperature, settings.staleness),
            LevelBuffer(example, settings.capacity, self.generated_temperature, 0.0),
        )


def find_unused_arguments(arguments: Mapping[str, Any]) -> dict[str, str]:
    """Map each of DRED's `arguments` that has no effect to what it requires."""
    requirements = {}
    if arguments.get("vae") is not None:
        requirements["vae_updates"] = "vae=None, which fits a new VAE"
    if arguments.get("generator", "vae") == "vae":
        requirements |= dict.fromkeys(("edits", "edits_per_child"), "generator='edits'")
    else:
        requirements |= dict.fromkeys(("vae", "vae_updates"), "generator='vae'")
    if arguments.get("screen") is False:
        requirements["planner_work"] = "screen=True"
    return {
        name: requirement
        for name, requirement in requirements.items()
        if arguments.get(name) is not None
    }


def _load_vae(path: Any) -> LevelVAE:
    if not isinstance(path, str | os.PathLike):
        raise validation.SettingError(
            f"vae must be a LevelVAE or the path of one, got {path!r}", "vae"
        )
    with validation.add_error_key("vae"):
        return LevelVAE.load(path)


def _check_vae_compatible(vae: LevelVAE, space: AtlasSpace, originals: Draws) -> None:
    """Raise unless `vae` was fitted to every original's level, and its sizes fit `space`."""
    vae.get_level_indices(problem.level for problem in space.unpack(originals.problems))
    max_side = max(max(level.grid.shape) for level in vae.levels)
    if max_side > space.limits.max_size:
        raise ValueError(
            f"this VAE generates levels with sides up to {max_side}: pass "
            f"max_size={max_side} to the environment, or fit a VAE to the originals alone"
        )


def _create_starting_set(
    space: AtlasSpace, originals: Any, queue: CandidateQueue
) -> tuple[Draws, int]:
    """Return the distinct problems of `originals`, the space's set, or a fixed-seed sample.

    The second result is the requested size of that sample, or 0 if nothing was sampled.
    """
    count = 0
    if isinstance(originals, str | os.PathLike):
        with validation.add_error_key("originals"):
            originals = load_problems(originals)
    elif originals is None:
        source = space.config.make_source(space.rules)
        originals = _DEFAULT_ORIGINAL_COUNT
        if isinstance(source, PoolSource) and not is_overridden(space, AtlasSpace, "sample"):
            originals = ProblemList(source.problems)
    if np.isscalar(originals):
        count, rng = (
            validation.validate_integer("originals", originals, 1),
            np.random.default_rng(0),
        )
        draws = queue.take_exactly(count, lambda n: space.draw(n, rng))
    else:
        problems = space.pack(originals)
        draws = Draws.of(problems, space.compute_ids(problems))
    return draws.take(np.sort(np.unique(draws.ids, return_index=True)[1])), count
