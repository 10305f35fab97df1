"""The moves of a chain. Each file holds one kind, with the record of its own arrays."""
