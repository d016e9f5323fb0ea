"""The wiring: Faust apps, the embedded runner and the `riparian` command."""
