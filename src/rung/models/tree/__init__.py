"""The tree of gates (Paquet, Holden and Naish-Guzman, 2005)."""
