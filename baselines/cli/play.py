"""`gym-atlas play`: control the agent with the keyboard."""

from contextlib import closing
from itertools import cycle

from gym_atlas import Problem
from gym_atlas.baselines.cli.episode_player import EpisodePlayer, get_step_limit, open_window
from gym_atlas.baselines.cli.problem_selection import ProblemSelection
from gym_atlas.engine.physics import DROP, FORWARD, PICK_UP, TOGGLE, TURN_LEFT, TURN_RIGHT
from gym_atlas.rendering import Window
from gym_atlas.tasks.edges import ACCEPT, START
from gym_atlas.tasks.graph import find_live_states

# The arrows, the space bar and the page keys are as in MiniGrid's manual control.
_KEY_ACTIONS = {
    "left": TURN_LEFT,
    "right": TURN_RIGHT,
    "up": FORWARD,
    "p": PICK_UP,
    "page up": PICK_UP,
    "d": DROP,
    "page down": DROP,
    "space": TOGGLE,
}
_RESTART_KEYS, _NEXT_KEYS, _QUIT_KEYS = ("r", "backspace"), ("n",), (None, "escape", "q")
_HELP = "arrows: move   p: pick up   d: drop   space: toggle   r: restart   n: next   q: quit"


def main(selection: ProblemSelection, max_steps: int | None = None) -> None:
    """Play with the keyboard, and show the reward machine's transitions.

    Args:
        selection: The problems to play.
        max_steps: The step limit of an episode. By default 512, or for caves their own limit.
    """
    problems = selection.load()
    max_steps = get_step_limit(problems, max_steps)
    first_player = EpisodePlayer(problems[next(iter(problems))], max_steps)
    with closing(open_window(first_player.render_frame())) as window:
        print(_HELP)
        for name in cycle(problems):
            print(f"\n{name}: {problems[name].task.describe()}")
            while (key := _play_episode(problems[name], max_steps, window)) in _RESTART_KEYS:
                print("restarted")
            if key in _QUIT_KEYS:
                return


def _play_episode(problem: Problem, max_steps: int, window: Window) -> str | None:
    """Play one episode, and return the key that exited it, or None if the window was closed."""
    player = EpisodePlayer(problem, max_steps)
    window.show(player.render_frame())
    if player.state != START:
        print(f"at reset: {player.format_transition(START)}")
    while (key := window.wait_for_key()) not in (*_RESTART_KEYS, *_NEXT_KEYS, *_QUIT_KEYS):
        if key in _KEY_ACTIONS and not player.is_done:
            previous_state = player.state
            player.step(_KEY_ACTIONS[key])
            window.show(player.render_frame())
            if player.state != previous_state:
                print(f"step {player.steps}: {player.format_transition(previous_state)}")
            if player.is_done:
                print(_format_outcome(player))
    return key


def _format_outcome(player: EpisodePlayer) -> str:
    if player.state == ACCEPT:
        return f"solved at step {player.steps}"
    if player.state in find_live_states(player.task.edges):
        return "out of steps"
    return "failed: the task can no longer be completed"
