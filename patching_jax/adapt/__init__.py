"""ADAPT (Won, Jansen and Carbonell, 2018) and the boundary tracker that extends it."""
