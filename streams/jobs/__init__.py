"""Training jobs: a scheduler that decides, and runners that look after trainers."""
