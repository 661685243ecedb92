"""Edits of a packed level. Each returns whether it applied; if not, the level is unchanged."""

from gym_atlas.levels.packed import FloodFillScratch, find_reachable_inventories
from gym_atlas.levels.rooms import (
    DOOR_COUNTS,
    MAX_MOVABLES,
    ROOM_COLUMNS,
    ROOM_PITCH,
    ROOM_ROWS,
    get_door_position,
    sample_door,
    sample_movable,
)
from gym_atlas.levels.tiles import (
    DOORS,
    FLOOR,
    GOAL,
    KEY,
    KEYS,
    LAVA,
    LOCKED_DOOR,
    MOSS,
    MOVABLES,
    NUM_COLOURS,
    NUM_DIRECTIONS,
    UNSEEN,
    WALL,
    make_tile,
)
from gym_atlas.utils.bits import has_bit
from gym_atlas.utils.jit import Array, Record, device
from gym_atlas.utils.rng import sample_below, sample_between, sample_set_bit

_NO_CELL = 0  # a corner, which is never edited
_NO_LAYOUT = -1
_FLOORS, _WALLS = 1 << FLOOR, 1 << WALL
_CAVE_FLOORS = _FLOORS | 1 << MOSS
_CAVE_TERRAIN = _CAVE_FLOORS | _WALLS | 1 << LAVA
_MAX_WALL_LENGTH = 4
_MAX_ATTEMPTS = 16
_OBJECT_LIMIT_FACTOR = (
    2  # edits that are not in the paper may reach this multiple of its object limit
)


@device
def add_object(grid: Array, header: Record, rng: Record) -> bool:
    """Put a random movable object on a floor cell, unless the level is at the paper's limit."""
    if _count_tiles(grid, header, MOVABLES) >= _get_max_movables(header):
        return False
    return _replace_random_tile(grid, header, _FLOORS, sample_movable(rng), rng)


@device
def remove_object(grid: Array, header: Record, rng: Record) -> bool:
    """Replace a random movable object with floor."""
    return _replace_random_tile(grid, header, MOVABLES, FLOOR, rng)


@device
def move_object(grid: Array, header: Record, rng: Record) -> bool:
    """Move a random movable object to a random floor cell."""
    return _swap_tiles(grid, header, MOVABLES, _FLOORS, rng)


@device
def replace_tile(grid: Array, header: Record, tile_mask: int, rng: Record) -> bool:
    """Replace one tile in `tile_mask`, such as MOVABLES or DOORS, with another in it."""
    tiles, cell = grid.reshape(-1), _sample_cell(grid, header, tile_mask, rng)
    if cell != _NO_CELL:
        tiles[cell] = sample_set_bit(rng, tile_mask & ~(1 << tiles[cell]))
    return cell != _NO_CELL


@device
def move_agent(grid: Array, header: Record, rng: Record) -> bool:
    """Move the agent to a random floor cell, with a random direction."""
    return _move_agent_to(grid, header, _FLOORS, rng)


@device
def change_terrain(grid: Array, header: Record, rng: Record) -> bool:
    """Turn one cell of floor, moss, wall or lava into another of these."""
    return replace_tile(grid, header, _CAVE_TERRAIN, rng)


@device
def move_goal(grid: Array, header: Record, rng: Record) -> bool:
    """Swap a goal with a cell of floor or moss."""
    return _swap_tiles(grid, header, 1 << GOAL, _CAVE_FLOORS, rng)


@device
def move_start(grid: Array, header: Record, rng: Record) -> bool:
    """Move the agent to a random cell of floor or moss, with a random direction."""
    return _move_agent_to(grid, header, _CAVE_FLOORS, rng)


@device
def add_rooms(grid: Array, header: Record, max_rooms: int, rng: Record) -> bool:
    """Grow to the next layout, by a row or a column of empty rooms on a random side."""
    layout = _find_layout(header) + 1
    if not 0 < layout < len(ROOM_ROWS) or ROOM_ROWS[layout] * ROOM_COLUMNS[layout] > max_rooms:
        return False
    width, height = _get_layout_size(layout)
    if width > len(grid):
        return False
    old_width, old_height, is_before = header.width, header.height, sample_below(rng, 2)
    left, top = is_before * (width - old_width), is_before * (height - old_height)
    for y in range(height - 1, -1, -1):
        for x in range(width - 1, -1, -1):
            if 0 <= x - left < old_width and 0 <= y - top < old_height:
                grid[y, x] = grid[y - top, x - left]
            else:
                grid[y, x] = FLOOR if x % ROOM_PITCH and y % ROOM_PITCH else WALL
    header.width, header.height, header.x, header.y = width, height, header.x + left, header.y + top
    for door in range(DOOR_COUNTS[layout]):
        x, y = get_door_position(layout, door)
        if not (0 < x - left < old_width - 1 and 0 < y - top < old_height - 1):
            grid[y, x] = sample_door(rng)
    return True


@device
def remove_rooms(grid: Array, header: Record, rng: Record) -> bool:
    """Shrink to the previous layout, keeping a part that contains the agent."""
    layout = _find_layout(header) - 1
    if layout < 0 or header.x % ROOM_PITCH == 0 or header.y % ROOM_PITCH == 0:
        return False
    width, height = _get_layout_size(layout)
    left, top = header.width - width, header.height - height
    may_keep_first = header.x < width and header.y < height
    may_keep_last = header.x > left and header.y > top
    if may_keep_first and (not may_keep_last or sample_below(rng, 2)):
        left = top = 0
    for y in range(header.height):
        for x in range(header.width):
            if 0 < x < width - 1 and 0 < y < height - 1:
                grid[y, x] = grid[y + top, x + left]
            else:
                grid[y, x] = WALL if x < width and y < height else UNSEEN
    header.width, header.height, header.x, header.y = width, height, header.x - left, header.y - top
    for _ in range(_count_tiles(grid, header, MOVABLES) - _get_max_movables(header)):
        remove_object(grid, header, rng)
    return True


@device
def add_wall(grid: Array, header: Record, rng: Record) -> bool:
    """Add a short straight wall over floor or, one time in four, replace a door with wall."""
    if sample_below(rng, 4) == 0 and _replace_random_tile(grid, header, DOORS, WALL, rng):
        return True
    return _replace_line(grid, header, _FLOORS, WALL, rng)


@device
def remove_wall(grid: Array, header: Record, rng: Record) -> bool:
    """Replace a short straight segment of wall, including any door in it, with floor."""
    return _replace_line(grid, header, _WALLS | DOORS, FLOOR, rng)


@device
def add_door(grid: Array, header: Record, rng: Record) -> bool:
    """Put a door into a wall or into a gap in one."""
    for _ in range(_MAX_ATTEMPTS):
        cell = _sample_cell(grid, header, _WALLS | _FLOORS, rng)
        if cell != _NO_CELL and _is_passage(grid, cell):
            grid.reshape(-1)[cell] = sample_door(rng)
            return True
    return False


@device
def block_passage(grid: Array, header: Record, rng: Record) -> bool:
    """Put an object beside a door or another object, or in a gap between walls."""
    if _is_at_object_limit(grid, header):
        return False
    tiles = grid.reshape(-1)
    for _ in range(_MAX_ATTEMPTS):
        obstacle_mask = (DOORS, DOORS, MOVABLES, _WALLS)[sample_below(rng, 4)]
        cell = _sample_cell(grid, header, obstacle_mask, rng)
        if cell == _NO_CELL:
            continue
        cell += _sample_neighbour_offset(grid, rng)
        is_free = _is_editable(grid, header, cell, _FLOORS)
        if is_free and (obstacle_mask != _WALLS or _is_passage(grid, cell)):
            tiles[cell] = sample_movable(rng)
            return True
    return False


@device
def lock_door(grid: Array, header: Record, flood: FloodFillScratch, rng: Record) -> bool:
    """Lock a door and, unless its key is already reachable, add one on a reachable cell."""
    tiles, door = grid.reshape(-1), _sample_cell(grid, header, DOORS, rng)
    if door == _NO_CELL or _is_at_object_limit(grid, header):
        return False
    colour, previous_tile = sample_below(rng, NUM_COLOURS), tiles[door]
    tiles[door] = make_tile(LOCKED_DOOR, colour)
    if has_bit(
        find_reachable_inventories(grid, header, flood)[1].tiles & KEYS, make_tile(KEY, colour)
    ):
        return True
    for _ in range(_MAX_ATTEMPTS):
        cell = _sample_cell(grid, header, _FLOORS, rng)
        if cell != _NO_CELL and flood.reached[cell]:
            tiles[cell] = make_tile(KEY, colour)
            return True
    tiles[door] = previous_tile
    return False


@device
def _swap_tiles(
    grid: Array, header: Record, moved_mask: int, ground_mask: int, rng: Record
) -> bool:
    source_cell, target_cell = (
        _sample_cell(grid, header, moved_mask, rng),
        _sample_cell(grid, header, ground_mask, rng),
    )
    if source_cell == _NO_CELL or target_cell == _NO_CELL:
        return False
    tiles = grid.reshape(-1)
    tiles[target_cell], tiles[source_cell] = tiles[source_cell], tiles[target_cell]
    return True


@device
def _move_agent_to(grid: Array, header: Record, ground_mask: int, rng: Record) -> bool:
    cell = _sample_cell(grid, header, ground_mask, rng)
    if cell != _NO_CELL:
        header.y, header.x = divmod(cell, len(grid))
        header.direction = sample_below(rng, NUM_DIRECTIONS)
    return cell != _NO_CELL


@device
def _sample_cell(grid: Array, header: Record, tile_mask: int, rng: Record) -> int:
    """Sample uniformly the flat index of an editable cell in `tile_mask`, or return _NO_CELL."""
    stride = len(grid)
    if tile_mask & (_FLOORS | _WALLS):  # common tiles: rejection sampling beats counting
        for _ in range(_MAX_ATTEMPTS):
            cell = sample_below(rng, header.height) * stride + sample_below(rng, header.width)
            if _is_editable(grid, header, cell, tile_mask):
                return int(cell)
    tiles, agent_cell = grid.reshape(-1), header.y * stride + header.x
    skip_count = sample_below(
        rng, _count_tiles(grid, header, tile_mask) - has_bit(tile_mask, tiles[agent_cell])
    )
    for y in range(1, header.height - 1):
        for cell in range(y * stride + 1, y * stride + header.width - 1):
            skip_count -= has_bit(tile_mask, tiles[cell]) & (cell != agent_cell)
            if skip_count < 0:
                return cell
    return _NO_CELL


@device
def _is_editable(grid: Array, header: Record, cell: int, tile_mask: int) -> bool:
    y, x = divmod(cell, len(grid))
    is_inside = 0 < x < header.width - 1 and 0 < y < header.height - 1
    return is_inside and has_bit(tile_mask, grid[y, x]) and (x != header.x or y != header.y)


@device
def _count_tiles(grid: Array, header: Record, tile_mask: int) -> int:
    count = 0
    for y in range(1, header.height - 1):
        for x in range(1, header.width - 1):
            count += has_bit(tile_mask, grid[y, x])
    return count


@device
def _replace_random_tile(
    grid: Array, header: Record, tile_mask: int, tile: int, rng: Record
) -> bool:
    cell = _sample_cell(grid, header, tile_mask, rng)
    if cell != _NO_CELL:
        grid.reshape(-1)[cell] = tile
    return cell != _NO_CELL


@device
def _replace_line(grid: Array, header: Record, tile_mask: int, tile: int, rng: Record) -> bool:
    """Replace a short straight line of tiles in `tile_mask` with `tile`."""
    start, step = _sample_cell(grid, header, tile_mask, rng), _sample_neighbour_offset(grid, rng)
    for cell in range(start, start + step * sample_between(rng, 1, _MAX_WALL_LENGTH), step):
        if not _is_editable(grid, header, cell, tile_mask):
            break
        grid.reshape(-1)[cell] = tile
    return start != _NO_CELL


@device
def _sample_neighbour_offset(grid: Array, rng: Record) -> int:
    return (1, len(grid), -1, -len(grid))[sample_below(rng, NUM_DIRECTIONS)]


@device
def _is_passage(grid: Array, cell: int) -> bool:
    """Return whether `cell` has wall on two opposite sides, and on neither of the others."""
    y, x = divmod(cell, len(grid))
    horizontal_walls = int(grid[y, x - 1] == WALL) + int(grid[y, x + 1] == WALL)
    vertical_walls = int(grid[y - 1, x] == WALL) + int(grid[y + 1, x] == WALL)
    return abs(horizontal_walls - vertical_walls) == 2


@device
def _get_layout_size(layout: int) -> tuple[int, int]:
    return ROOM_COLUMNS[layout] * ROOM_PITCH + 1, ROOM_ROWS[layout] * ROOM_PITCH + 1


@device
def _find_layout(header: Record) -> int:
    """Return the index of the sampler's layout with this level's size, or _NO_LAYOUT."""
    for layout in range(len(ROOM_ROWS)):
        if _get_layout_size(layout) == (header.width, header.height):
            return layout
    return _NO_LAYOUT


@device
def _get_max_movables(header: Record) -> int:
    """Return the paper's object limit for the smallest layout that is as large as this level."""
    layout = 0
    for smaller_layout in range(len(ROOM_ROWS) - 1):
        width, height = _get_layout_size(smaller_layout)
        layout += width * height < int(header.width) * int(header.height)
    return int(MAX_MOVABLES[layout])


@device
def _is_at_object_limit(grid: Array, header: Record) -> bool:
    return _count_tiles(grid, header, MOVABLES) >= _OBJECT_LIMIT_FACTOR * _get_max_movables(header)
