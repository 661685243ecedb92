"""Components of the self-paced curricula: SPDL, RACGEN, CEM and CURROT."""
