"""What a fitted model says and how well it does. Everything here is a function of a `Fitted`."""
