"""The report, drawn from the run folder alone."""
