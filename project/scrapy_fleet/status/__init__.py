"""How a fleet is doing, as the commands, the dashboard and the metrics all tell it."""
