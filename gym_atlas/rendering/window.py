"""A window that displays frames. pygame is imported only when one is constructed."""

from gym_atlas.rendering.canvas import BACKGROUND
from gym_atlas.rendering.frames import validate_frame
from gym_atlas.utils import validation
from gym_atlas.utils.jit import Array

_MAX_DESKTOP_FRACTION = 0.9
_POLL_MILLISECONDS = 100  # Python handles Ctrl-C only between waits


class Window:
    """A resizable window that opens at the first frame and does not reopen once closed.

    pygame has a single display, which all windows in a process share.

    Args:
        frames_per_second: The maximum frame rate, at least 0.01. `show` blocks to enforce it.
    """

    def __init__(self, frames_per_second: float) -> None:
        import pygame

        self._frame_rate = validation.validate_number("frames_per_second", frames_per_second, 0.01)
        self._clock = pygame.time.Clock()
        self._surface: pygame.Surface | None = None
        self._is_closed = False

    def show(self, frame: Array) -> None:
        """Display a frame, scaled to fit the window. Does nothing if the window is closed.

        Args:
            frame: A uint8 array of shape `(height, width, 3)`.

        Raises:
            ValueError: If `frame` has another dtype or shape.
        """
        import pygame

        pixels = validate_frame(frame)
        if self._is_closed:
            return
        height, width, _ = pixels.shape
        self._surface = pygame.image.frombytes(pixels.tobytes(), (width, height), "RGB")
        self._clock.tick(self._frame_rate)
        self._redraw_window()
        # Key events stay in the queue for `wait_for_key`.
        if any(event.type == pygame.QUIT for event in pygame.event.get(exclude=pygame.KEYDOWN)):
            self.close()

    def wait_for_key(self) -> str | None:
        """Block until a key is pressed or the window is closed.

        Returns:
            pygame's name for the key, or None if the window is closed.

        Raises:
            RuntimeError: If `show` has not been called.
        """
        import pygame

        while not self._is_closed:
            self._redraw_window()  # the user may have resized or uncovered the window
            event = pygame.event.wait(_POLL_MILLISECONDS)
            while event.type not in (pygame.KEYDOWN, pygame.QUIT, pygame.NOEVENT):
                event = pygame.event.poll()
            if event.type == pygame.KEYDOWN:
                return pygame.key.name(event.key)
            if event.type == pygame.QUIT:
                self.close()
        return None

    def close(self) -> None:
        """Close the window permanently."""
        import pygame

        if self._surface is not None:
            pygame.display.quit()
        self._surface, self._is_closed = None, True

    def _redraw_window(self) -> None:
        import pygame

        if self._surface is None:
            raise RuntimeError("the window opens at its first frame: call show() first")
        surface = self._surface
        pygame.display.init()
        screen = pygame.display.get_surface()
        if screen is None:
            width, height = pygame.display.get_desktop_sizes()[0]
            max_rect = pygame.Rect(
                0, 0, width * _MAX_DESKTOP_FRACTION, height * _MAX_DESKTOP_FRACTION
            )
            frame_rect = surface.get_rect()
            size = (
                frame_rect.size if max_rect.contains(frame_rect) else frame_rect.fit(max_rect).size
            )
            screen = pygame.display.set_mode(size, pygame.RESIZABLE)
            pygame.display.set_caption("gym-atlas")
        destination = surface.get_rect().fit(screen.get_rect())
        screen.fill(BACKGROUND)
        screen.blit(pygame.transform.smoothscale(surface, destination.size), destination)
        pygame.display.flip()
