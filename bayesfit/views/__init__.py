"""Tables, plots and the report, drawn from results."""
