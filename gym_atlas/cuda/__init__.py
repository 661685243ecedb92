"""The CUDA back end, which needs the `cuda` extra. `gym_atlas.utils.devices` opens it."""
