"""Rendering: parity with MiniGrid, reward machine highlights, text, the window and saved files."""

import gymnasium as gym
import numpy as np
import pytest
from cases import (
    CORRIDOR,
    ENV_ID,
    FETCH,
    FETCH_PLAN,
    UNSOLVABLE_TASK,
    are_identical,
    run_random_steps,
    sample_level,
    start_episode,
)
from minigrid.core.grid import Grid
from minigrid.core.world_object import WorldObj
from PIL import Image, ImageSequence

from gym_atlas import Problem, RewardMachine, rendering
from gym_atlas.levels.tiles import ENCODING, LEVEL_TILES, MOSS, list_tiles
from gym_atlas.rendering.canvas import BACKGROUND, HIGHLIGHT, SUCCESS_COLOUR
from gym_atlas.rendering.grid import draw_level
from gym_atlas.rendering.reward_machine import PANEL_WIDTH, draw_machine
from gym_atlas.rendering.sprites import draw_tile
from gym_atlas.tasks.propositions import NAMES


@pytest.fixture(autouse=True)
def use_dummy_video_driver(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")


def find_colour_rows(frame, colour):
    """Return the row index of each pixel of `colour` in the reward machine panel."""
    return np.nonzero((frame[:, -PANEL_WIDTH:] == colour).all(axis=2))[0]


@pytest.mark.parametrize("seed", range(6))
def test_grid_matches_minigrid_rendering(seed):
    level, view_size = sample_level(np.random.default_rng(seed), 9, 6), 3 + seed % 3 * 2
    expected = level.to_minigrid(agent_view_size=view_size).get_frame(highlight=True, tile_size=8)
    assert are_identical(draw_level(level, 8 * 9, view_size), expected)


@pytest.mark.parametrize("is_lit", [False, True])
def test_every_tile_and_direction_matches_minigrid(is_lit):
    objects = [(tile, 7, None) for tile in list_tiles(LEVEL_TILES)]
    agents = [(MOSS, size, direction) for size in (1, 5, 12) for direction in range(4)]
    for tile, size, direction in objects + agents:
        world_object = WorldObj.decode(*ENCODING[tile].tolist())
        expected = Grid.render_tile(world_object, direction, is_lit, size).astype(np.uint8)
        assert are_identical(draw_tile(tile, size, is_lit, direction), expected)


def test_highlight_follows_the_reward_machine_state():
    env, observation = start_episode(FETCH, render_mode="rgb_array")
    frames = {observation["rm_state"]: env.render()}
    for action in FETCH_PLAN:
        state = env.step(action)[0]["rm_state"]
        frames[state] = env.render()
    heights = [find_colour_rows(frames[state], HIGHLIGHT).mean() for state in (0, 2, 3)]
    assert heights[0] < heights[1] < heights[2]
    assert not len(find_colour_rows(frames[1], HIGHLIGHT))
    assert len(find_colour_rows(frames[1], SUCCESS_COLOUR)) > 2 * len(
        find_colour_rows(frames[0], SUCCESS_COLOUR)
    )


def test_render_has_a_constant_shape_and_no_side_effects():
    rendered_env, unrendered_env = (
        gym.make(ENV_ID, render_mode=mode, max_episode_steps=2) for mode in ("rgb_array", None)
    )
    rendered_env.reset(seed=0), unrendered_env.reset(seed=0)
    shapes = set()
    for _ in range(4):
        frame = rendered_env.render()
        expected = frame.copy()
        frame[:] = 0
        assert are_identical(rendered_env.render(), expected)
        assert are_identical(run_random_steps(rendered_env, 2), run_random_steps(unrendered_env, 2))
        shapes.add(frame.shape)
    assert shapes == {(528, 1024, 3)}


@pytest.mark.parametrize("mode", ["rgb_array", "ansi"])
def test_vector_rendering_matches_sync_vector_env(mode):
    frames = []
    for vectorization in ("vector_entry_point", "sync"):
        envs = gym.make_vec(ENV_ID, 2, vectorization, render_mode=mode, rooms=1)
        envs.reset(seed=0)
        run_random_steps(envs, 20)
        frames.append(envs.render())
    assert are_identical(*frames)


def test_text_shows_the_current_state():
    env, _ = start_episode(FETCH, render_mode="ansi")
    for action in FETCH_PLAN[:2]:
        env.step(action)
    assert env.render().splitlines()[1:] == [
        "## .. >. .. xr ob ##",
        "## ## ## ## ## ## ##",
        "pocket: kr",
        "state: u1",
        "  u0 -> u1: carrying_key",
        "> u1 -> u2: front_door_open",
        "  u2 -> uA: front_ball (pays 1)",
    ]


def test_every_reward_machine_is_drawn_inside_its_panel():
    rng = np.random.default_rng(0)
    tasks = [
        UNSOLVABLE_TASK,
        RewardMachine.chain(*NAMES[:200]),
        RewardMachine([(0, 1, NAMES[-64:])]),
    ]
    for states in range(2, 14):
        pairs = rng.integers(states, size=(2 * states, 2))
        tasks.append(RewardMachine((a, b, str(rng.choice(NAMES))) for a, b in pairs if a != 1))
    for task in tasks:
        for state in {0, task.num_states - 1}:
            is_drawn = (draw_machine(task, state) != BACKGROUND).any(axis=2)
            assert 0 < is_drawn.sum() == is_drawn[1:-1, 1:-1].sum(), (task, state)


@pytest.mark.parametrize("make", [gym.make, gym.make_vec])
def test_the_window_shows_each_step(make):
    import pygame

    env, rgb_env = (make(ENV_ID, problems=[FETCH], render_mode=m) for m in ("human", "rgb_array"))
    env.reset(seed=0), rgb_env.reset(seed=0)
    for action in FETCH_PLAN[:2]:
        for current_env in (env, rgb_env):
            current_env.step(action if make is gym.make else [action])
        screen = pygame.display.get_surface()
        frame = pygame.image.frombytes(np.squeeze(rgb_env.render()).tobytes(), (1024, 528), "RGB")
        destination = frame.get_rect().fit(screen.get_rect())
        expected = pygame.transform.smoothscale(frame, destination.size)
        assert are_identical(
            *map(pygame.surfarray.array3d, (screen.subsurface(destination), expected))
        )
    env.close()
    assert not pygame.display.get_init()


def test_saved_png_and_gif_round_trip(tmp_path):
    frames = [rendering.picture(FETCH, state) for state in (0, 2, 1)]
    rendering.save_png(frames[0], tmp_path / "new" / "one.png")
    rendering.save_gif(frames, tmp_path / "all.gif")
    with Image.open(tmp_path / "new" / "one.png") as png, Image.open(tmp_path / "all.gif") as gif:
        assert are_identical(np.asarray(png), frames[0])
        assert gif.n_frames == 3
        for index, frame in enumerate(frames):
            gif.seek(index)
            assert np.abs(np.asarray(gif.convert("RGB"), int) - frame).max() < 32


def test_gif_with_few_colours_is_lossless(tmp_path):
    rng = np.random.default_rng(0)
    colours = rng.integers(256, size=(200, 3), dtype=np.uint8)
    frames = [colours[rng.integers(100, size=(9, 14))]]
    for changed_fraction in (0.05, 0, 1, 0.3):
        is_new = rng.random((9, 14, 1)) < changed_fraction
        frames.append(np.where(is_new, colours[rng.integers(200, size=(9, 14))], frames[-1]))
    rendering.save_gif(frames, tmp_path / "film.gif")
    with Image.open(tmp_path / "film.gif") as gif:
        decoded = [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(gif)]
    assert np.array_equal(decoded, frames[:2] + frames[3:])  # a repeat only lengthens a frame


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rendering.picture(FETCH, 4), "got 4"),
        (lambda: rendering.picture(CORRIDOR), "expected a Problem"),
        (lambda: rendering.picture(Problem(CORRIDOR, UNSOLVABLE_TASK), grid_size=5), "got 5"),
        (lambda: rendering.tile_up([]), "got none"),
        (lambda: rendering.tile_up([np.zeros((2, 2))]), "got float64"),
    ],
)
def test_invalid_rendering_arguments_raise(call, message):
    with pytest.raises(ValueError, match=message):
        call()
