"""How models do on rows that they did not see."""
