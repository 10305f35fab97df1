"""From the text of formulas, and the columns that they name, to a regression."""
