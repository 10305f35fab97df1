"""Methods of inference that the models share. They work on plain arrays and know no model."""
