"""From frames to arrays: the schema, the labels and the costs."""
