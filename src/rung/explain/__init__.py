"""What drives a model, as tables under the user's column names."""
