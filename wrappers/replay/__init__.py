"""Data structures of the replay methods: the level buffer, candidate queue and hindsight."""
