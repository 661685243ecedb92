"""Problems (a level with a task): the `Problem` type, packed batches, sets and the sampler."""
