"""From a plant's log, through identification, to control and diagnostics."""
