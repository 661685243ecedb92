"""Methods that replay problems from a buffer: PLR, ACCEL, SFL and DRED."""
