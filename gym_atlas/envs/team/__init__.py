"""The multi-agent environments, with the PettingZoo API."""
