"""The plots of `gym-atlas report`."""
