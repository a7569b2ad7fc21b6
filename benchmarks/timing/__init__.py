"""The workloads, tasks, peers and timers of speed.py, release_speed.py and scale.py."""
