"""Playing episodes: simulators in worker processes, batched inference, and the records that result."""
