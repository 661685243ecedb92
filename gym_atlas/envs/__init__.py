"""The Gymnasium and PettingZoo environments built on the engine."""
