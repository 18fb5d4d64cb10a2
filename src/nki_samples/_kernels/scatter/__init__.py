"""What `atomic_rmw.py` calls. `links`, `walk` and `sums` are the ways to total a row's lanes."""
